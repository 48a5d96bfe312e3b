"""Random functions between random writes: each gives what it would uncached, and seldom runs in vain."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

import pgfresh
from db_triggers.watches import installation
from pgfresh import Watch, cached
from pgfresh.core.loads import Load
from pgfresh.core.traces import Trace
from pgfresh.queries import learning
from pgfresh.values.digests import digest_of
from tests.support.attached import with_and_without_sqlalchemy

NODES = 6
# Each takes an id, and its first value is the id for the next. So later statements depend on earlier rows.
READS = {
    "row": "SELECT next, amount FROM nodes WHERE id = :id",
    "list": "SELECT id FROM nodes WHERE id <> :id ORDER BY rank, id",
    "join": "SELECT b.next, a.amount FROM nodes a JOIN nodes b ON b.id = a.next WHERE a.id = :id",
    "unwatched": "SELECT next FROM loose WHERE id = :id",
    "clock": "SELECT max(id) FROM nodes WHERE id <> :id AND (since IS NULL OR since < now())",
    "clock parameter": "SELECT max(id) FROM nodes WHERE id <> :id AND (since IS NULL OR since < :now)",
}
LINK = "SELECT next FROM links WHERE id = :id"
CALLS = ["inner", "named"]
WRITES = [
    *2 * ["UPDATE nodes SET note = note + 1"],
    "UPDATE nodes SET next = (id + {n}) % 6",
    "UPDATE nodes SET amount = CASE amount::text WHEN '1.0' THEN 1.00 ELSE 1.0 END",
    "UPDATE nodes SET rank = {n}",
    "UPDATE loose SET next = (next + 1) % 6",
    "UPDATE links SET next = (next + 1) % 6",
]
ROWS = ["true", "true", "id % 2 = 0", "id % 2 = 1", "id = {n}"]


class MismatchError(AssertionError):
    pass


class Trial:
    def __init__(self, app, seed):
        self.app, self.random = app, random.Random(seed)
        self.runs = self.unchanged = self.in_vain = 0
        self.latest = {}
        app.db.execute(f"""
            CREATE TABLE nodes AS SELECT id, (id + 1) % {NODES} AS next, 1.0 AS amount, 0 AS rank, 0 AS note,
                NULL::timestamptz AS since FROM generate_series(0, {NODES - 1}) AS id;
            CREATE TABLE loose AS SELECT id, next FROM nodes; CREATE TABLE links AS TABLE loose
        """)
        for table in ("nodes", "links"):
            installation.install(app.db, Watch(table, via="log", scope="id"))
        cache = {"ttl": 3600}
        self.calls = {
            "inner": cached(app.listener, **cache)(lambda number: app.rows(LINK, id=number)),
            "named": cached(app.listener, "links", scope="id", **cache)(
                lambda id: app.rows(LINK, id=id)  # noqa: A006
            ),
        }
        programs = [[kind, *self.random.choices(["row", "list", "join"], k=2)] for kind in [*READS, *CALLS]]
        for program in programs:
            self.random.shuffle(program)
        self.functions = [cached(app.listener, **cache)(self.compile(each)) for each in programs]

    def read(self, kind, number, connection=None):
        if kind in CALLS:
            return self.calls[kind](number)
        return self.app.rows(READS[kind], connection, id=number, now=datetime.now(UTC))

    def compile(self, program):
        def function(number):
            self.runs += 1
            seen = []
            with self.app.engine.connect() as connection:
                for kind in program:
                    seen.append(rows := self.read(kind, number, connection))
                    number = rows[0][0]
            return repr(seen)

        return function

    def call(self, function, *, counts=True):
        with pgfresh.fresh():
            before, result = self.runs, function(0)
        ran = self.runs > before
        with pgfresh.uncached():
            if result != (expected := function(0)):
                raise MismatchError(f"{result} is not {expected}")
        if counts and self.latest.get(function) == result:
            self.unchanged += 1
            self.in_vain += ran
        self.latest[function] = result

    def let_a_row_come_of_age(self):
        """With no write after the call, only the clock changes what it should give."""
        [(since,)] = self.app.db.execute(
            "UPDATE nodes SET since = now() + '0.25 s' WHERE id >= %s RETURNING since", [NODES - 2]
        ).fetchmany(1)
        for function in self.functions[4:6]:
            with pgfresh.fresh():
                function(0)
        self.app.db.execute("SELECT pg_sleep_until(%s)", [since])

    def run(self, rounds):
        for function in 4 * self.functions:
            self.call(function, counts=False)
        for number in range(rounds):
            for write in self.random.sample(WRITES, len(WRITES)):
                self.app.db.execute(
                    f"{write} WHERE {self.random.choice(ROWS)}".format(n=self.random.randrange(NODES))
                )
                for function in self.functions:
                    self.call(function)
            if number == 0:
                self.let_a_row_come_of_age()
                for function in self.functions:
                    self.call(function, counts=False)
        return self


@with_and_without_sqlalchemy
def test_no_result_differs_and_few_calls_run_in_vain(app):
    trial = Trial(app, seed=app.driver).run(2)
    assert trial.in_vain <= 0.05 * trial.unchanged
    assert sum(function.stats()["saved"] for function in trial.functions) > 25


def without_doubt(monkeypatch):
    for module in ("core.traces", "functions.recheck"):
        monkeypatch.setattr(f"pgfresh.{module}.has_changed", lambda _: False)


def without_rest(monkeypatch):
    trace = Load.trace
    monkeypatch.setattr(Load, "trace", lambda load: Trace(trace(load).steps) if load.steps else trace(load))


def digesting(simplify):
    return lambda patch: patch.setattr(learning, "digest_of", lambda given: digest_of(simplify(given[-1])))


def following_everything(monkeypatch):
    add = Load.add_steps
    monkeypatch.setattr(
        Load, "add_steps", lambda load, steps: add(load, [replace(s, is_followed=True) for s in steps])
    )


def without_inner_steps(monkeypatch):
    add = Load.add_steps
    monkeypatch.setattr(
        Load, "add_steps", lambda load, steps: add(load, [s for s in steps if s.clocks is None])
    )


WITHOUT = {
    "asking what is in doubt": without_doubt,
    "types": digesting(lambda rows: [[float(value) for value in row] for row in rows]),
    "order": digesting(sorted),
    "asking what nobody reports": following_everything,
    "telling a clock from a value": lambda patch: patch.setattr(
        "pgfresh.functions.times._is_time", lambda *_: False
    ),
    "moving a clock forward": lambda patch: patch.setattr(
        "pgfresh.functions.recheck.at_present", lambda s: s.parameters
    ),
    "an inner function's steps": without_inner_steps,
    "what has no steps": without_rest,
}


@pytest.mark.parametrize("rule", WITHOUT)
def test_without_any_one_rule_a_result_differs(app, monkeypatch, rule):
    WITHOUT[rule](monkeypatch)
    with pytest.raises(MismatchError):
        Trial(app, seed=1).run(8)
