"""Reruns every benchmark, and redraws the chart. It takes about two hours on two cores."""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.common import ROOT, create_database
from retrieval.apps.local_postgres import throwaway_server


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="holds the folders in docs/benchmarks/README.md")
    data = parser.parse_args().data.resolve()
    with throwaway_server() as server:
        # Embedded once, for the benchmarks that search it.
        scifact = [data / "scifact", "--database-url", create_database(server.url, "scifact")]
        runs = [
            *(
                [name]
                for name in ("hit", "shapes", "queries", "warm_up", "latency", "writes", "memory", "chaos")
            ),
            *([name] for name in ("catch_up", "fleet", "log_size", "bulk", "open_transaction")),
            ["many_tables"],
            ["rechecks"],
            ["replicas"],
            ["shadow"],
            ["drivers"],
            ["wagtail_site", "--chart", ROOT / "docs/benchmarks/django.svg"],
            ["fastapi_list"],
            ["django_suite", data / "django"],
            ["quality", *scifact, "--target", "0.73"],
            ["quality", data / "cmrc2018", "--target", "0.97"],
            ["answers", data / "covidqa", data / "xquad" / "en"],
            ["languages", data / "xquad"],
            ["typos", data / "scifact"],
            ["typos", data / "xquad" / "en"],
            ["disk", data / "scifact"],
            ["million", data / "scifact"],
            ["ranges", data / "scifact"],
            ["survival", *scifact],
            ["replay", *scifact],
            ["scale", data / "scifact"],
            ["semantic", data / "pairs" / "paws-wiki.tsv"],
            ["ingest", data / "scifact"],
            ["compliance", "--autocommit"],
            ["sources", data / "scifact"],
            ["readers", *sorted(data.glob("pdf/*.pdf"))],
            ["graph_accuracy", data / "pathquestion"],
            ["graph_scale"],
            ["service", data / "scifact"],
        ]
        missed = []
        for name, *arguments in runs:
            print(f"\n=== {name}", flush=True)
            if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], cwd=ROOT).returncode:
                missed.append(name)
    print(f"\nMissed a target, or failed: {', '.join(missed)}." if missed else "\nEvery target was met.")
    return bool(missed)


raise SystemExit(main())
