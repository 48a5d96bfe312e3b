"""Django's own ORM tests, for the installed version, with every test committing and every hit audited."""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import django

from benchmarks.common import ROOT, Report
from retrieval.apps.local_postgres import throwaway_server

APPS = """
    aggregation aggregation_regress annotations async basic bulk_create composite_pk constraints
    contenttypes_tests custom_columns custom_lookups custom_managers custom_methods custom_pk datatypes dates
    datetimes db_functions defer defer_regress delete delete_regress distinct_on_fields empty expressions
    expressions_case expressions_window extra_regress field_defaults filtered_relation force_insert_update
    foreign_object from_db_value generic_relations generic_relations_regress get_earliest_or_latest
    get_or_create known_related_objects lookup m2m_and_m2o m2m_intermediary m2m_multiple m2m_recursive
    m2m_regress m2m_signals m2m_through m2m_through_regress m2o_recursive managers_regress many_to_many
    many_to_one many_to_one_null model_fields model_inheritance model_inheritance_regress model_regress
    multiple_database nested_foreign_keys null_fk null_fk_ordering null_queries one_to_one or_lookups
    order_with_respect_to ordering postgres_tests prefetch_related proxy_models queries queryset_pickle
    raw_query reserved_names reverse_lookup select_for_update select_related select_related_onetoone
    select_related_regress string_lookup timezones transaction_hooks transactions unmanaged_models update
    update_only_fields xor_lookups
""".split()
# Every table is emptied after each test, so fewer apps at a time are quicker.
APPS_AT_A_TIME = 12
_APPS_LINE = "ALWAYS_INSTALLED_APPS = ["


def fetch(folder: Path) -> Path:
    """The tests of the source distribution, with a runner that takes more apps from the environment."""
    tests = folder / f"django-{django.__version__}" / "tests"
    if not tests.exists():
        download = ["download", "--quiet", "--no-deps", "--no-binary", "django", "--dest", str(folder)]
        subprocess.run([sys.executable, "-m", "pip", *download, f"django=={django.__version__}"], check=True)
        with tarfile.open(folder / f"django-{django.__version__}.tar.gz") as archive:
            archive.extractall(folder, filter="data")
    source = (tests / "runtests.py").read_text()
    assert _APPS_LINE in source
    (tests / "run_with_apps.py").write_text(
        source.replace(_APPS_LINE, f"{_APPS_LINE}*os.environ['APPS'].split(),")
    )
    return tests


def run(tests: Path, url: str, labels: list[str], *, cached: bool) -> dict[str, Any]:
    with tempfile.NamedTemporaryFile("r") as outcome:
        variables = {"DATABASE_URL": url, "OUTCOME": outcome.name, "APPS": "pgfresh.django" * cached}
        done = subprocess.run(
            [
                sys.executable,
                "run_with_apps.py",
                "--settings=benchmarks.django_runner",
                "--parallel=1",
                *labels,
            ],
            cwd=tests,
            env=os.environ | variables | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        if not (text := outcome.read()):
            raise SystemExit(done.stdout + done.stderr)
        return json.loads(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.django_suite", description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep Django's source")
    parser.add_argument("apps", nargs="*", default=APPS, help="its test apps to run; by default the ORM's")
    arguments = parser.parse_args()
    tests, counts, worse = fetch(arguments.folder.resolve()), Counter[str](), {}
    with throwaway_server(settings={"log_min_messages": "fatal", "synchronous_commit": "off"}) as server:
        report = Report(f"The tests of Django {django.__version__}", server.url)
        for start in range(0, len(arguments.apps), APPS_AT_A_TIME):
            outcome = run(tests, server.url, arguments.apps[start : start + APPS_AT_A_TIME], cached=True)
            counts.update(outcome["counts"])
            # Some tests depend on being rolled back, and fail with or without the app.
            if failed := outcome["failed"]:
                anyway = run(tests, server.url, list(failed), cached=False)["failed"]
                counts["that fail without the app too"] += len(failed.keys() & anyway.keys())
                worse |= {name: trace for name, trace in failed.items() if name not in anyway}
    mismatches = counts.pop("mismatches")
    for name, count in counts.items():
        report.figure(name, f"{count:,}")
    report.target("mismatches", str(mismatches), "0", met=not mismatches)
    report.target("that fail only with the app", str(len(worse)), "0", met=not worse)
    for name, trace in worse.items():
        print(f"\n{name}\n{trace}")
    return report.status


if __name__ == "__main__":
    raise SystemExit(main())
