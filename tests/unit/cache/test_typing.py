"""Runs the type checker over `typed_usage.py`."""

import subprocess
import sys
from pathlib import Path


def test_a_type_checker_sees_the_signatures(tmp_path):
    here = Path(__file__).parent
    # Reading the installed libraries would take half a minute, and none shows in this API.
    options = "--strict --config-file= --no-site-packages --ignore-missing-imports --follow-imports=silent"
    command = [
        sys.executable,
        "-m",
        "mypy",
        *options.split(),
        "--cache-dir",
        tmp_path,
        here / "typed_usage.py",
    ]
    done = subprocess.run(command, cwd=here.parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
