"""Run a real Pgpool-II, which sends every read that it may to a standby."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from retrieval.apps.local_postgres.endpoint import free_port
from tests.support.urls import with_parts
from tests.support.waiting import wait_until


@contextmanager
def pgpool(primary_url, standby_url):
    program = shutil.which("pgpool", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    assert program, "This test needs Pgpool-II: apt-get install pgpool2, or brew install pgpool-ii."
    primary, port = conninfo_to_dict(primary_url), free_port()
    with tempfile.TemporaryDirectory(prefix="pgfresh-pgpool-", dir="/tmp") as name:
        folder = Path(name)
        settings = {"backend_clustering_mode": "streaming_replication", "num_init_children": 8}
        settings |= {"listen_addresses": "127.0.0.1", "port": port, "pid_file_name": folder / "pid"}
        settings |= {"pcp_listen_addresses": "", "pcp_port": free_port(), "log_destination": "stderr"}
        settings |= dict.fromkeys(
            ["socket_dir", "unix_socket_directories", "pcp_socket_dir", "logdir"], folder
        )
        settings |= {"sr_check_user": primary["user"], "sr_check_password": primary["password"]}
        for number, url in enumerate((primary_url, standby_url)):
            settings[f"backend_hostname{number}"] = "127.0.0.1"
            settings[f"backend_port{number}"] = conninfo_to_dict(url)["port"]
            settings[f"backend_weight{number}"] = number
        (folder / "pgpool.conf").write_text(
            "".join(f"{key} = '{value}'\n" for key, value in settings.items())
        )
        (folder / "pool_passwd").write_text(f"{primary['user']}:TEXT{primary['password']}\n")
        (folder / "pcp.conf").touch()
        command, log = (
            [program, "-n", "-f", folder / "pgpool.conf", "-F", folder / "pcp.conf"],
            folder / "log",
        )
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                wait_until(lambda: process.poll() is not None or "successfully started" in log.read_text())
                assert process.poll() is None, log.read_text()
                yield with_parts(primary_url, host="127.0.0.1", port=port)
            finally:
                process.send_signal(signal.SIGQUIT)  # its immediate shutdown, which takes its children along
