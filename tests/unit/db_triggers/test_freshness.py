"""Payloads, generations, the lease and shared round trips."""

import json

import pytest

from db_triggers.freshness.generations import Freshness
from db_triggers.freshness.rounds import Rounds
from db_triggers.freshness.tables import MAX_SCOPES
from db_triggers.listener.payload import parse
from db_triggers.names import TableName
from db_triggers.watches.catalog import Verdict
from tests.support.simulation import SERVER, Clock


@pytest.fixture
def freshness():
    return Freshness(max_staleness=1, clock=Clock())


@pytest.fixture
def table(freshness):
    table = freshness.track(TableName(None, "t"))
    freshness.judged(table, Verdict(scope_types={"id": "integer"}, relations=frozenset({"public.t"})), b"")
    return table


def message(**fields):
    return json.dumps({"v": 1, "table": "public.t"} | fields)


@pytest.mark.parametrize(
    "payload",
    [
        *("", "null", "[" * 7999, "9" * 7999, message(v=2), message(table="t"), message(table=None)),
        *(message(), message(column="other", value="1"), message(column="id", value=1), message(column="id")),
    ],
    ids=range(11),
)
def test_what_names_no_known_scope_outdates_them_all(freshness, table, payload):
    before = freshness.generation
    freshness.changed(parse(payload))
    assert not freshness.unchanged(table, "2", before)
    assert freshness.changed_scopes(table, before) is None


def test_a_scope_outdates_itself_and_whole_table_readers(freshness, table):
    freshness.changed(parse(message(column="id", value="3")))
    before = freshness.generation
    freshness.changed(parse(message(table="public.other")))
    assert freshness.changed_scopes(table, before) == []
    for value in "121":
        freshness.changed(parse(message(column="id", value=value)))
    assert [freshness.unchanged(table, scope, before) for scope in ("1", "3", None)] == [False, True, False]
    assert freshness.changed_scopes(table, before) == ["1", "2"]


@pytest.fixture
def notes(freshness):
    table = freshness.track(TableName(None, "notes"))
    types = {"object_id": "integer", "kind_id": "integer", "label": "citext"}
    freshness.judged(table, Verdict(scope_types=types, oids=frozenset({7})), b"")
    return table


@pytest.mark.parametrize(
    ("logged", "outdated"),
    [
        (["object_id=1", "kind_id=5"], True),
        (["object_id=2", "kind_id=5"], True),
        (["object_id=3", "kind_id=5"], False),
        (["object_id=1", "kind_id=6"], False),
        (["object_id=*", "kind_id=5"], True),
        (["object_id=*", "kind_id=6"], False),
        (["*"], True),
    ],
)
def test_a_write_matters_only_if_it_meets_every_pin(freshness, notes, logged, outdated):
    scopes = notes.scopes_of({"kind_id": [5], "object_id": [1, 2], "label": ["a"], "unscoped": [1]})
    before = freshness.generation
    freshness.logged(7, [*logged, "label=other"])
    assert all(freshness.unchanged(notes, scope, before) for scope in scopes) != outdated


def test_of_two_long_lists_the_watchs_first_column_is_used(notes):
    assert notes.scopes_of({"kind_id": range(20), "object_id": range(30)}) == [
        f"object_id={n}" for n in range(30)
    ]


def test_scopes_are_forgotten_only_by_counting_them_as_changed(freshness, table):
    before = freshness.generation
    for value in range(MAX_SCOPES + 1):
        freshness.changed(parse(message(column="id", value=str(value))))
    assert len(table.scopes) == MAX_SCOPES
    assert not freshness.unchanged(table, "0", before)
    assert freshness.changed_scopes(table, before) is None
    assert freshness.unchanged(table, "0", before + 1)


def test_the_lease_runs_from_the_time_of_sending(freshness):
    freshness.connected(SERVER)
    assert not freshness.leased()
    freshness.clock.now = 0.9
    freshness.renew(sent_at=0)
    assert freshness.leased()
    freshness.clock.now = 1
    assert not freshness.leased()


def test_callers_share_the_next_round_and_never_the_current_one():
    rounds, wakes = Rounds(), []
    assert rounds.request() is None
    rounds.open(lambda: wakes.append(1))
    early = rounds.request()
    assert rounds.request() is early
    assert not early.cancel()
    with rounds.round():
        late = rounds.request()
        assert not early.done()
    assert (early.done(), late.done(), len(wakes)) == (True, False, 2)
    rounds.close()
    assert late.done()
