"""Reads and writes the plan cache, and adds triples."""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from retrieval.graph.learning.examples import Example
from retrieval.graph.plan import Constraint, Hop, Plan, Triple
from retrieval.graph.storage import sql
from retrieval.repo.engine import Executor, count_changed

BATCH = 20_000
_TRIPLES_LOCK, _PLANS_LOCK = int.from_bytes(b"pgfreshT"), int.from_bytes(b"pgfreshP")


class Verified(NamedTuple):
    example: Example
    answers: Sequence[str]


async def digest(executor: Executor) -> tuple[object, ...]:
    """A value that changes whenever the examples do."""
    return tuple((await executor.execute(text("SELECT count(*), sum(digest) FROM kb_plan"))).one())


async def examples(executor: Executor) -> list[Example]:
    rows = await executor.execute(
        text("SELECT question, template, plan, witness, origin, id, retired FROM kb_plan ORDER BY id")
    )
    return [
        Example(question, template, _plan(plan), tuple(Triple(*triple) for triple in witness), *rest)
        for question, template, plan, witness, *rest in rows
    ]


def _plan(stored: dict[str, Any]) -> Plan:
    tests = (Constraint(test["after"], Hop(**test["hop"]), test["value"]) for test in stored["constraints"])
    return Plan(stored["topic"], tuple(Hop(**hop) for hop in stored["hops"]), tuple(tests))


async def save(connection: AsyncConnection, verified: Iterable[Verified], limit: int) -> tuple[int, int]:
    """Returns how many plans were new or different, and how many were evicted to stay within the limit."""
    records = {
        example.question: example._asdict() | {"plan": asdict(example.plan), "answers": answers}
        for example, answers in verified
    }
    # Writers take turns, or together they could exceed the limit.
    await connection.execute(text(f"SELECT pg_advisory_xact_lock({_PLANS_LOCK})"))
    stored = await count_changed(connection, sql.read("save_plans"), records=json.dumps([*records.values()]))
    return stored, await count_changed(connection, sql.read("evict_plans"), limit=limit)


async def keep_up(
    connection: AsyncConnection, used: Collection[int], broken: Collection[int], mended: Collection[int]
) -> bool:
    """Returns whether a plan was retired or brought back. Skips locked rows, since a question is waiting."""
    await connection.execute(text("SET LOCAL lock_timeout = '100ms'"))
    free = "id IN (SELECT id FROM kb_plan WHERE id = ANY(:ids) FOR UPDATE SKIP LOCKED)"
    await connection.execute(text(f"UPDATE kb_plan SET used_at = now() WHERE {free}"), {"ids": list(used)})
    if not (broken or mended):
        return False
    change = f"UPDATE kb_plan SET retired = NOT retired WHERE {free} AND retired <> (id = ANY(:broken))"
    return await count_changed(connection, change, ids=[*broken, *mended], broken=list(broken)) > 0


async def stage(connection: AsyncConnection) -> None:
    await connection.execute(text(f"SELECT pg_advisory_xact_lock({_TRIPLES_LOCK})"))
    await connection.execute(text("CREATE TEMPORARY TABLE kb_incoming (LIKE kb_triple) ON COMMIT DROP"))


def batch(triples: Iterable[Triple]) -> list[Triple]:
    return list(islice(triples, BATCH))


async def add_staged(connection: AsyncConnection, triples: Sequence[Triple]) -> None:
    await connection.execute(
        text(
            "INSERT INTO kb_incoming "
            "SELECT * FROM unnest(CAST(:s AS text[]), CAST(:r AS text[]), CAST(:o AS text[]))"
        ),
        dict(zip("sro", zip(*triples, strict=True), strict=True)),
    )


async def merge(connection: AsyncConnection, *, prune: bool) -> tuple[int, int]:
    """Returns how many triples were added and removed."""
    await connection.execute(text("ANALYZE kb_incoming"))
    same = "(t.subject, t.relation, t.object) = (i.subject, i.relation, i.object)"
    removed = 0
    if prune:
        gone = f"DELETE FROM kb_triple AS t WHERE NOT EXISTS (SELECT FROM kb_incoming AS i WHERE {same})"
        removed = await count_changed(connection, gone)
    added = await count_changed(
        connection,
        "INSERT INTO kb_triple (subject, relation, object) SELECT DISTINCT * FROM kb_incoming AS i "
        f"WHERE NOT EXISTS (SELECT FROM kb_triple AS t WHERE {same})",
    )
    return added, removed
