"""Runs SQLAlchemy's dialect compliance suite with and without the query cache, and compares the failures."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import sqlalchemy

from benchmarks.common import ROOT, Report, create_database, execute
from retrieval.apps.local_postgres import throwaway_server
from tests.support.attached import DRIVERS

# What SQLAlchemy asks of a dialect's own project.
FILES = {
    "conftest.py": """
from sqlalchemy.testing.plugin.pytestplugin import *

def pytest_sessionstart(session, start=pytest_sessionstart):
    import benchmarks.compliance_plugin  # before the suite makes its first engine
    start(session)
""",
    "test_suite.py": "from sqlalchemy.testing.suite import *",
    "setup.cfg": """
[tool:pytest]
python_files = test_suite.py
[sqla_testing]
requirement_cls = benchmarks.compliance_plugin:Requirements
profile_file = profiles.txt
""",
}


def run_suite(url: str, driver: str, choices: dict[str, object], more: list[str]) -> tuple[dict, Counter]:
    """Whether each test that ran passed, and the caches' counts."""
    execute(url, "CREATE SCHEMA test_schema", "CREATE SCHEMA test_schema_2")
    url = sqlalchemy.make_url(url).set(drivername=f"postgresql+{driver}").render_as_string(False)
    with tempfile.TemporaryDirectory(prefix="pgfresh-compliance-") as name:
        for file, text in FILES.items():
            Path(name, file).write_text(text)
        done = subprocess.run(
            [
                sys.executable,
                "-m",
                "pytest",
                "-q",
                "-p",
                "no:ddtrace",
                "--dburi",
                url,
                "--junitxml",
                "results.xml",
                *more,
            ],
            cwd=name,
            env=os.environ | {"PYTHONPATH": str(ROOT), "PGFRESH_COMPLIANCE": json.dumps(choices)},
            capture_output=True,
            text=True,
        )
        if done.returncode not in (0, 1):
            raise RuntimeError(f"The suite did not run:\n{done.stdout}{done.stderr}")
        passed = {
            f"{case.get('classname')}.{case.get('name')}": all(
                case.find(kind) is None for kind in ("failure", "error")
            )
            for case in ElementTree.parse(Path(name, "results.xml")).iter("testcase")
            if case.find("skipped") is None
        }
        return passed, Counter(json.loads(Path(name, "counts.json").read_text()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("--driver", choices=DRIVERS, default="psycopg")
    parser.add_argument("--audit", type=float, default=1, help="with 0, the tests see the cached rows")
    parser.add_argument("--autocommit", action="store_true", help="so that reads after writes can hit too")
    options, more = parser.parse_known_args()
    with throwaway_server(tcp=True) as server:
        report = Report(f"SQLAlchemy {sqlalchemy.__version__}'s suite on {options.driver}", server.url)
        (plain, _), (attached, counts) = (
            run_suite(
                create_database(server.url, name),
                options.driver,
                {"attached": name == "attached", "audit": options.audit, "autocommit": options.autocommit},
                more,
            )
            for name in ("plain", "attached")
        )
    broken = sorted(test for test, passed in plain.items() if passed and not attached.get(test))
    report.figure("tests that ran", f"{len(plain):,}")
    report.figure("of those, passed on a plain engine", f"{sum(plain.values()):,}")
    report.target("failed only with the cache", str(len(broken)), "0", met=not broken)
    report.target("hits", f"{counts['hits']:,}", "some", met=counts["hits"] > 0)
    report.figure("audited", f"{counts['audited']:,}")
    report.target("mismatches", str(counts["mismatches"]), "0", met=not counts["mismatches"])
    print(*broken, sep="\n")
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
