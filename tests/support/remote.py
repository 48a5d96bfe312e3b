"""Runs tests one at a time in a process that stays, for Django, which can be configured only once.

That process is pytest with this module as a plugin. It reads a test's name, and answers with its failures.
"""

import ast
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import coverage
import pytest

ROOT = Path(__file__).parents[2]
PYTEST = ["pytest", "-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider"]


def names_in(*files):
    trees = [ast.parse(file.read_text()) for file in files]
    functions = [node.name for tree in trees for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [name for name in functions if name.startswith("test_")]


def environment(**variables):
    return os.environ | variables | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT)}


@contextmanager
def remote(folder, *arguments, **variables):
    """Gives a function that runs a test by its name, with all its parameters."""
    measured = []
    if current := coverage.Coverage.current():
        data = Path(current.get_option("run:data_file")).absolute()
        measured = ["coverage", "run", "-p", f"--rcfile={ROOT}/pyproject.toml", f"--data-file={data}", "-m"]
    options = ["--import-mode=importlib", "--noconftest", "-p", "no:terminal", "-p", __name__]
    with subprocess.Popen(
        [sys.executable, "-m", *measured, *PYTEST, *options, *arguments],
        cwd=folder,
        env=environment(**variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run(name):
            print(name, file=process.stdin, flush=True)
            if failures := json.loads(process.stdout.readline() or '["The process has ended."]'):
                pytest.fail("\n".join(failures), pytrace=False)

        yield run
        process.stdin.close()
        assert process.wait(60) == 0


_failures = []


def pytest_collectreport(report):
    if report.failed:
        _failures.append(report.longreprtext)


def pytest_runtest_logreport(report):
    if report.failed:
        _failures.append(f"{report.nodeid}\n{report.longreprtext}\n{report.caplog}")


def pytest_runtestloop(session):
    capture = session.config.pluginmanager.getplugin("capturemanager")

    def next_name():
        capture.suspend_global_capture(in_=True)
        return sys.stdin.readline().strip()

    for name in iter(next_name, ""):
        items = [item for item in session.items if item.originalname == name]
        for item in items:
            # With the session as what comes next, only its fixtures stay.
            item.ihook.pytest_runtest_protocol(item=item, nextitem=session)
        capture.suspend_global_capture(in_=True)
        print(json.dumps(_failures if items else [*_failures, f"There is no {name}."]), flush=True)
        _failures.clear()
    session.testsfailed = 0
    return True
