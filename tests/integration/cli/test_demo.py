import os
import re
import signal
import subprocess

import pytest

from retrieval import PgfreshError
from retrieval.apps.demo import script


def children_of(pid):
    table = subprocess.run(
        ["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True
    ).stdout
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    return [child for child, parent in pairs if parent == pid]


def test_the_demo_runs_by_words_when_the_model_cannot_be_had(bare_cli):
    shown = bare_cli("demo", RETRIEVAL_EMBEDDING_MODEL="no/such-model").stdout
    assert "goes on with lexical search" in shown
    assert [len(re.findall(rf"pid.*{weeks} weeks", shown)) for weeks in (16, 20, 26)] == [4, 4, 8]
    assert [len(re.findall(rf"pid.*{cents} cents", shown)) for cents in (450, 475)] == [4, 4]
    assert len(re.findall("pid.*from memory.*tea for 475", shown)) > 4  # so some outlived the insert
    assert len(re.findall("pid.*made again.*tea for 399", shown)) == 4
    assert "Every check passed" in shown


def test_ctrl_c_ends_every_worker(bare_cli):
    with bare_cli.start("demo") as demo:
        try:
            next(line for line in demo.stdout if "Started 4 worker" in line)
            children = children_of(demo.pid)
        finally:
            demo.send_signal(signal.SIGINT)
        assert (demo.wait(), demo.stderr.read().strip()) == (130, "")
    assert len(children) >= 4
    for child in children:
        with pytest.raises(ProcessLookupError):
            os.kill(child, 0)


def test_the_demo_fails_rather_than_show_a_stale_answer():
    with pytest.raises(PgfreshError, match="failed its own check"):
        script.checked_answer({"answers": ["It is 16 weeks.", "It is 20 weeks."]}, "20 weeks")
