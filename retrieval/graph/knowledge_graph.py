"""`KnowledgeGraph`: questions over the triples of a knowledge base, and the ways to teach it."""

import asyncio
import logging
import math
import os
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from sqlalchemy.exc import DBAPIError

from db_triggers.errors import InputError, PgfreshError, first_line
from pgfresh.core.loads import Load
from pgfresh.core.store import Stats
from retrieval.graph.language import linking
from retrieval.graph.plan import Answer, Triple
from retrieval.graph.planning.answering import Answering, Options, Upkeep
from retrieval.graph.storage import store
from retrieval.graph.storage.memory import memory_of
from retrieval.graph.storage.walker import Budget, Opener, Walker, snapshot
from retrieval.graph.teaching import files, verifying, warming
from retrieval.ingest.document import Problem
from retrieval.ingest.readers import Note, ReadOptions
from retrieval.knowledge_base import KnowledgeBase
from retrieval.repo.engine import transaction
from retrieval.runtime import runtime_of

logger = logging.getLogger("pgfresh")

MAX_PROBLEMS = 100


@dataclass(kw_only=True)
class GraphReport:
    """Counts of triples for `load`, and of plans for `teach` and `warm`."""

    added: int = 0
    unchanged: int = 0
    removed: int = 0
    failed: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first hundred. Each prints as one line with its file, line, cause and remedy."""
    notes: list[str] = field(default_factory=list)
    """What was guessed, such as a file's encoding, or that its first row is no header."""

    @property
    def ok(self) -> bool:
        return not self.failed


def _tell(report: GraphReport, finding: Problem | Note) -> None:
    if isinstance(finding, Problem):
        _fail(report, finding)
    elif len(report.notes) < MAX_PROBLEMS:
        report.notes.append(str(finding))


def _fail(report: GraphReport, problem: Problem) -> None:
    report.failed += 1
    if len(report.problems) < MAX_PROBLEMS:
        report.problems.append(problem)


class KnowledgeGraph:
    """Answers questions from the triples of `kb`. It is cheap to make, since its caches belong to `kb`.

    Args:
        planner: `"examples"` needs no language model. `"language_model"` uses the knowledge base's.
        mmr_lambda: How much relevance counts against variety in choosing examples. 1 is relevance alone.
        indexed: Look for examples within the question's domain and aspect first.
        expand: Go deeper or wider when the first search is not enough.
        max_rows: The most triples that one hop may read.
        max_seconds: The most time that one question may spend searching the graph.
        max_plans: The size of the plan cache, which `teach`, `confirm` and `warm` keep to.
    """

    def __init__(
        self,
        kb: KnowledgeBase,
        *,
        planner: Literal["examples", "language_model"] = "examples",
        mmr_lambda: float = 0.5,
        indexed: bool = True,
        expand: bool = True,
        max_rows: int = 1000,
        max_seconds: float = 5.0,
        max_plans: int = 10_000,
    ) -> None:
        if planner not in ("examples", "language_model"):
            raise InputError(f"The planner {planner!r:.40} is unknown. Use 'examples' or 'language_model'.")
        if not isinstance(mmr_lambda, int | float) or not 0 <= mmr_lambda <= 1:
            raise InputError(f"mmr_lambda must be from 0 to 1, not {mmr_lambda!r:.40}.")
        if not isinstance(max_seconds, int | float) or not 0 < max_seconds < math.inf:
            raise InputError(f"max_seconds must be a positive number, not {max_seconds!r:.40}.")
        _check_count("max_rows", max_rows)
        _check_count("max_plans", max_plans)
        if not isinstance(kb, KnowledgeBase):  # a SyncKnowledgeBase's connections belong to its own loop
            raise InputError(
                f"Expected a KnowledgeBase, not {type(kb).__name__}. Create one with KnowledgeBase()."
            )
        self._runtime = runtime = runtime_of(kb)
        self._memory, self._max_plans = memory_of(runtime), max_plans
        self._model = (
            runtime.language_model(needed_for="This planner needs") if planner == "language_model" else None
        )
        self._options = Options(planner, mmr_lambda, indexed, expand, max_rows, max_seconds)

    async def ask(self, text: str, *, strict: bool = False) -> Answer:
        """With `strict`, catches up with the database first, so that every earlier commit shows."""
        question = linking.clean(text)
        answer, upkeep = await self._ask(question, strict)
        if upkeep and await self._keep_up(upkeep):
            answer, _ = await self._ask(question, strict)
        return answer

    async def _ask(self, question: str, strict: bool) -> tuple[Answer, Upkeep | None]:
        upkeep = None

        async def read(opener: Opener, load: Load) -> Answer:
            nonlocal upkeep
            answering = Answering(question, self._options, self._memory, self._model)
            answer, upkeep = await answering.run(opener), answering.upkeep
            if not answering.repeatable:
                load.spoil()
            return answer

        memory = self._memory
        return await memory.fetch(memory.answers, (question, self._options), read, strict=strict), upkeep

    async def _keep_up(self, upkeep: Upkeep) -> bool:
        """Returns whether the plan cache changed. A role that may only read still gets its answer."""
        used = [plan for plan in upkeep.used if not self._memory.touched.get(plan)]
        if not (used or upkeep.broken or upkeep.mended):
            return False
        for plan in used:
            self._memory.touched.set(plan, True)
        try:
            async with transaction(self._runtime.engine) as connection:
                changed = await store.keep_up(connection, used, upkeep.broken, upkeep.mended)
            if changed:
                await self._runtime.catch_up()
        except (PgfreshError, DBAPIError) as error:
            logger.debug("The plan cache could not be kept up: %s", first_line(error))
            return False
        return changed

    def stats(self) -> Stats:
        """The counters of the cache of answers."""
        return self._memory.answers.store.stats()

    async def confirm(self, answer: Answer) -> None:
        """Stores a right answer's plan as an example. Raises if the graph no longer gives that answer."""
        if not isinstance(answer, Answer) or answer.plan is None:
            raise InputError("Only an answer that was found can be confirmed. Use teach() for the others.")
        async with self._walker() as walker:
            verified = await verifying.check_plan(
                walker, answer.question, answer.plan, answer.values, "confirmed"
            )
        await self._save([verified], GraphReport())

    async def teach(
        self,
        examples: str | os.PathLike[str] | Iterable[Mapping[str, object]],
        *,
        encoding: str | None = None,
    ) -> GraphReport:
        """Stores the solved questions, from a JSONL file or as mappings, that the graph bears out.

        Each has `text` and `relations`, and perhaps `topic` and `answers`. Bad ones do not raise.
        """
        records: Iterable[files.Record | Problem | Note]
        if isinstance(examples, str | os.PathLike):
            found = files.read_examples(Path(examples), ReadOptions(encoding=encoding).encoding)
            records = await asyncio.to_thread(lambda: list(found))
        elif isinstance(examples, Iterable):
            given = [examples] if isinstance(examples, Mapping) else examples
            records = [files.Record("examples", at, record) for at, record in enumerate(given, 1)]
        else:
            raise InputError(f"teach() takes a path or mappings, not {type(examples).__name__}.")
        report, verified = GraphReport(), []
        async with self._walker() as walker:
            relations = set(await walker.relations())
            for record in records:
                if isinstance(record, Problem | Note):
                    _tell(report, record)
                    continue
                try:
                    verified.append(
                        await verifying.check(walker, verifying.Claim.parse(record.content), relations)
                    )
                except InputError as error:
                    _fail(report, Problem(record.file, record.line, str(error)))
        return await self._save(verified, report)

    async def warm(self, *, count: int = 500) -> GraphReport:
        """Stores up to `count` generated questions, with plans that were seen to run."""
        _check_count("count", count)
        async with self._walker() as walker:
            verified = await warming.generate(walker, min(count, self._max_plans))
        return await self._save(verified, GraphReport())

    async def load(
        self, *paths: str | os.PathLike[str], prune: bool = False, encoding: str | None = None
    ) -> GraphReport:
        """Adds the triples of TSV and CSV files, in one transaction. Bad files and rows do not raise.

        `prune` removes every triple that is not in them, but only if all of them could be read.
        """
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise InputError(f"load() takes a path in each argument, not {type(path).__name__}.")
        report, encoding = GraphReport(), ReadOptions(encoding=encoding).encoding

        def triples() -> Iterator[Triple]:
            for path in paths:
                for item in files.read_triples(Path(path), encoding):
                    if isinstance(item, Problem | Note):
                        _tell(report, item)
                    else:
                        yield item

        read, source = 0, triples()
        async with self._runtime.writing() as connection:
            await store.stage(connection)
            while batch := await asyncio.to_thread(store.batch, source):
                await store.add_staged(connection, batch)
                read += len(batch)
            report.added, report.removed = await store.merge(
                connection, prune=prune and report.ok and read > 0
            )
        report.unchanged = read - report.added
        return report

    @asynccontextmanager
    async def _walker(self) -> AsyncIterator[Walker]:
        budget = Budget(self._options.max_rows, seconds=24 * 3600)
        async with snapshot(partial(transaction, self._runtime.engine), budget) as walker:
            yield walker

    async def _save(self, verified: Sequence[store.Verified], report: GraphReport) -> GraphReport:
        async with self._runtime.writing() as connection:
            report.added, report.removed = await store.save(connection, verified, self._max_plans)
        report.unchanged = len(verified) - report.added
        return report


def _check_count(name: str, value: int) -> None:
    if type(value) is not int or not 1 <= value <= 1_000_000:
        raise InputError(f"{name} must be a whole number from 1 to 1,000,000, not {value!r:.40}.")
