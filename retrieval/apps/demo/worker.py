"""One of the demo's processes. It reads a command a line, and answers each with a line of JSON."""

import asyncio
import json
import logging
import statistics
import sys
import time
from functools import cached_property
from typing import TYPE_CHECKING, Any

import psycopg
from sqlalchemy import create_engine, text

import pgfresh.sqlalchemy
from retrieval import KnowledgeBase, SearchRecord, Settings

if TYPE_CHECKING:
    from retrieval.apps.demo.page import Shop

QUESTION = "How long is parental leave?"
QUERY = "SELECT price FROM products WHERE sku = 'tea'"
PATIENCE = 20.0


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.kb = KnowledgeBase(settings, recorder=self._remember)
        self._last: SearchRecord
        url = str(settings.database_url)
        self._engine = create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
        self._queries = pgfresh.sqlalchemy.attach(self._engine, listener=self.kb.listener)

    def _remember(self, record: SearchRecord) -> None:
        self._last = record

    async def warm_up(self) -> dict[str, Any]:
        """Loads the model and connects, so that the first miss is a typical one."""
        await asyncio.to_thread(self.kb.listener.start, timeout=PATIENCE)
        await self.kb.search("expenses")
        return {}

    async def ask(self, times: int = 1) -> dict[str, Any]:
        records = []
        for _ in range(times):
            await self.kb.search(QUESTION)
            records.append(self._last)
        return {
            "answers": sorted({_answer(record) for record in records}),
            "hits": sum(record.layer == "cache" for record in records),
            "seconds": statistics.median(record.seconds for record in records),
        }

    async def ask_until_it_changes(self) -> dict[str, Any]:
        old, deadline = _answer(self._last), time.monotonic() + PATIENCE
        _reply({})
        last_old = time.time()
        while time.monotonic() < deadline:
            began = time.time()
            await self.kb.search(QUESTION)
            if _answer(self._last) != old:
                break
            last_old = began
            await asyncio.sleep(0.0005)
        return {"answers": [_answer(self._last)], "last_old": last_old, "first_new": time.time()}

    async def query(self, times: int = 1) -> dict[str, Any]:
        def run() -> list[str]:
            with self._engine.connect() as connection:
                return [f"{connection.scalar(text(QUERY))} cents" for _ in range(times)]

        before = self._queries.stats()["hits"]
        answers = await asyncio.to_thread(run)
        return {"answers": sorted(set(answers)), "hits": self._queries.stats()["hits"] - before}

    @cached_property
    def _shop(self) -> "Shop":
        from retrieval.apps.demo.page import Shop  # FastAPI is optional

        return Shop(self._engine)

    async def page(self, times: int = 1) -> dict[str, Any]:
        """Gives the last response."""
        return [await self._shop.get() for _ in range(times)][-1]

    async def wait_until_serving(self, serving: bool) -> dict[str, Any]:
        await self.kb.listener.acatch_up()  # an idle listener would not notice
        deadline = time.monotonic() + PATIENCE
        while self.kb.listener.status().serving != serving and time.monotonic() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return {"serving": self.kb.listener.status().serving}


def _answer(record: SearchRecord) -> str:
    evidence = record.outcome.evidence
    return evidence[0].content.partition(". ")[0] + "." if evidence else ""


def _reply(document: dict[str, Any]) -> None:
    print(json.dumps(document), flush=True)


async def main() -> None:
    logging.getLogger("pgfresh").setLevel(logging.ERROR)  # the demo breaks things on purpose
    worker = Worker(Settings.model_construct(**json.loads(sys.stdin.readline())))
    async with worker.kb:
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, *arguments = json.loads(line)
            _reply(await getattr(worker, name)(*arguments))
