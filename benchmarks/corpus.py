"""A folder with corpus.jsonl, queries.jsonl and qrels.tsv, and a knowledge base that holds it."""

import argparse
import asyncio
import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from retrieval import KnowledgeBase, Settings, migrate
from retrieval.apps.local_postgres import throwaway_server


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("folder", type=Path, help="holds corpus.jsonl, queries.jsonl and qrels.tsv")
    made.add_argument("--database-url", help="a scratch database to keep the corpus in between runs")
    return made


def records(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def queries(folder: Path) -> dict[str, str]:
    return {str(row.get("id", row.get("_id"))): row["text"] for row in records(folder / "queries.jsonl")}


def judgements(folder: Path) -> dict[str, dict[str, int]]:
    judged: dict[str, dict[str, int]] = defaultdict(dict)
    with (folder / "qrels.tsv").open(encoding="utf-8") as lines:
        for query, document, grade in list(csv.reader(lines, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]:
            if int(grade) > 0:
                judged[query][document] = int(grade)
    return judged


@contextmanager
def ingested(arguments: argparse.Namespace, **changes: str) -> Iterator[Settings]:
    """Settings for a database in which the whole corpus is published."""

    async def ingest(settings: Settings) -> None:
        async with KnowledgeBase(settings) as kb:
            report = await kb.ingest(arguments.folder / "corpus.jsonl", publish=True)
        if not report.ok:
            raise SystemExit("\n".join(map(str, [*report.problems, *report.errors])))

    with ExitStack() as stack:
        url = arguments.database_url or stack.enter_context(throwaway_server()).url
        migrate.upgrade(url, advise=print)
        settings = Settings(database_url=url, **changes)
        asyncio.run(ingest(settings))
        yield settings
