"""Ranges, nested names and long lists, which SQL and the proof must read alike."""

import itertools
import json
from datetime import date
from unittest import mock

from retrieval import filters, migrate
from retrieval.filters import Restriction
from retrieval.repo.changes import read_changes
from retrieval.repo.engine import transaction
from retrieval.runtime import runtime_of
from tests.support.knowledge import add, keys

ENTITIES = {
    "a": {"price": 5, "updated": "2026-01-31T18:00:00+02:00", "author": {"team": "x", "age": 30}},
    "b": {"price": "12.50", "updated": "2026-02-01", "author": [{"team": ["x", "y"]}]},
    "c": {"price": [1, 100], "updated": "2026-02-30", "author.team": "z"},
    "d": {"price": "free", "updated": 2026},
}
PASSING = [
    ({"price": {"gte": 5}}, "abc"),
    ({"price": {"gt": 5, "lt": 100}}, "b"),
    ({"price": {"lte": "12.5"}}, "abc"),
    ({"updated": {"gte": "2026-01-01"}}, "ab"),
    ({"updated": {"lte": "2026-01-31"}}, "a"),
    ({"updated": {"gt": date(2026, 1, 31)}}, "b"),
    ({"updated": {"lt": "2026-01-31T16:00:00Z"}}, ""),
    ({"updated": {"lte": "2026-01-31T16:00:00Z"}}, "a"),
    ({"updated": {"gte": 2000}}, "d"),
    ({"author.age": {"gt": 18}, "price": 5}, "a"),
    ({"author.team": "x"}, "ab"),
    ({"author.team": ["y", "z"]}, "bc"),
    ({"author.team": ["y", "z", *map(str, range(9000))]}, "bc"),
    ({"price": list(range(5, 10_000))}, "ac"),
]


async def test_search_and_the_proof_agree_on_what_a_filter_passes(kb, sql):
    named = {add(sql, key, "wool", **attributes): key for key, attributes in ENTITIES.items()}
    async with transaction(runtime_of(kb).engine) as connection:
        changes = await read_changes(connection, named, [], max_rows=10)
    for number, (given, expected) in enumerate(PASSING):
        admits = Restriction.parse(None, given.items()).admits
        admitted = [named[e.id] for e in changes.visible if admits(e.entity_type, e.attributes, e.ordinals)]
        assert keys(await kb.search("wool", filters=given)) == sorted(admitted) == list(expected), number


async def test_the_proof_reads_a_long_filter_once_however_many_entities_change(make_kb, sql, monkeypatch):
    kb = make_kb(embedding=None, retrieval_max_staleness_seconds=30)
    add(sql, "allowed", "wool", group=1)
    for number in range(20):
        add(sql, f"other{number}", "wool", group=-1)
    allowed = {"group": list(range(1000))}
    await kb.search("wool", filters=allowed)
    monkeypatch.setattr(filters, "json", json := mock.Mock(wraps=filters.json))
    sql.execute("UPDATE kb_entity SET title = 'Wool' WHERE key <> 'allowed'")
    assert keys(await kb.search("wool", filters=allowed, strict=True)) == ["allowed"]
    assert (kb.cache.hits, json.loads.call_count) == (1, 1)


def test_numbers_and_dates_are_read_as_the_release_that_indexed_them_read_them(sql):
    released = (migrate.FOLDER / "sql" / "0004_ranges.sql").read_text()
    functions = released[released.index("CREATE FUNCTION kb_epoch") : released.index("GRANT EXECUTE")]
    sql.execute(functions.replace("kb_", "released_"))
    days = ["2026-01-31", "2026-02-30", "0000-01-01", "0001-03-00", "2026-1-1"]
    times = ["", "T23:59", " 00:00:07", "t12:30:59.123456789", "T24:00", "T12", "T12:30:", "T12:30:01."]
    zones = ["", " ", "Z", " z", "+01", "-00:30", "+0545", " -11:", "+01:3", "+2", "\n"]
    written = [*map("".join, itertools.product(days, times, zones)), " 1.50 ", "-.5", "1.", "1e3", "9" * 41]
    deep = {"n": 0}
    for depth in range(10):
        deep = {"n": depth, "in": [deep, {"n": 7}, {"n": 7.0}]}
    attributes = {str(place): text for place, text in enumerate(written)}
    attributes |= {"deep": deep, "": {"": 1}, "list": [1, [2], None, True, "3", {}], "huge": 10**500}
    now, before = (
        set(sql.execute(f"SELECT name, is_date, value::text FROM {name}(%s)", [json.dumps(attributes)]))
        for name in ("kb_ordinals", "released_ordinals")
    )
    assert now == before
    assert len(now) > 40
    sql.execute(
        "INSERT INTO kb_entity (key, title, attributes) VALUES ('a', '', %s)", [json.dumps(attributes)]
    )
    assert sql.execute("SELECT count(*) FROM kb_ordinal").fetchone() == (len(now),)
