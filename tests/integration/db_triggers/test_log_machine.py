"""Random histories against the log's SQL. None leaves a strict read stale, unless a guard is taken out."""

import random
from contextlib import ExitStack, closing

import pytest

from db_triggers.listener.express import Express
from db_triggers.listener.tripwire import Coverage
from db_triggers.watches import installation
from pgfresh import Listener, Watch, cached
from tests.support import first_log
from tests.support.pgbouncer import pgbouncer
from tests.support.shop import connect, value
from tests.support.world import BrokenPromiseError

STEPS = 250
SHOPS = range(3)
TOTAL = "SELECT sum(price) FROM items WHERE shop = %s"
PRUNE = "SELECT pgfresh_log.prune_v2(1, 4096)"
WATCH = Watch("items", via="log", scope=["shop", "id"])


class History:
    """Each writer has a row of its own, so that none waits for another."""

    def __init__(self, stack, dsn, url, db, *, moving):
        self.db, self.chance, self.moving = db, random.Random(1), moving
        db.execute("CREATE TABLE items AS SELECT id, id AS shop, 1 AS price FROM generate_series(0, 2) id")
        installation.install(db, WATCH)
        self.writers = [stack.enter_context(connect(dsn, autocommit=False)) for _ in range(3)]
        for writer in self.writers:
            writer.execute("SET pgfresh.bell = off")
            writer.commit()
        listener = stack.enter_context(closing(Listener(url, max_staleness=300)))
        self.total = cached(listener, "items", scope="shop", strict=True, connection="db")(
            lambda shop, db=db: value(db, TOTAL, shop)
        )

    def run(self, steps=STEPS):
        events = [self.write] * 4 + [self.end] * 3 + [self.read] * 3 + [self.prune, self.prune, self.alter]
        if self.moving:
            events.append(self.move)
        for _ in range(steps):
            self.chance.choice(events)()
        assert self.total.stats()["hits"] > STEPS / 10

    def write(self):
        row, writer = self.chance.choice(list(enumerate(self.writers)))
        update = f"UPDATE items SET price = price + 1, shop = {self.chance.choice(SHOPS)} WHERE id = {row}"
        undone = f"SAVEPOINT s; {update}; ROLLBACK TO s; {update}"
        bulk = ";".join([f"UPDATE items SET price = price + 1 WHERE id = {row}"] * 260)
        writer.execute(
            self.chance.choices(
                [update, undone, f"{bulk}; {update}", f"SAVEPOINT s; {bulk}; ROLLBACK TO s; {update}"],
                [12, 6, 1, 1],
            )[0]
        )

    def end(self):
        writer = self.chance.choice(self.writers)
        (writer.commit if self.chance.random() < 0.8 else writer.rollback)()

    def prune(self):
        for _ in range(self.chance.choice([1, 2])):
            first = value(self.db, "SELECT to_regproc('pgfresh_log.prune_v1')") and self.chance.random() < 0.5
            self.db.execute("SELECT pgfresh_log.prune_v1(1)" if first else PRUNE)

    def move(self):
        """To either version of the log, with what was written last still unread."""
        for writer in self.writers:
            writer.commit()
        self.chance.choice([first_log.install, installation.install])(self.db, WATCH)

    def alter(self):
        """Changes every row with no trigger."""
        if self.chance.random() < 0.4:
            for writer in self.writers:
                writer.commit()
            self.read()
            self.db.execute("ALTER TABLE items ALTER price TYPE int USING price + 1")

    def read(self):
        for shop in SHOPS:
            if self.total(shop) != value(self.db, TOTAL, shop):
                raise BrokenPromiseError


@pytest.fixture
def history(dsn, db):
    with ExitStack() as stack:

        def make(*, pooled=False, moving=False):
            url = stack.enter_context(pgbouncer(dsn)) if pooled else dsn
            return History(stack, dsn, url, db, moving=moving)

        yield make


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("moving", [False, True])
def test_no_history_breaks_the_promise(history, pooled, moving):
    history(pooled=pooled, moving=moving).run()


# Each is a file, a part of it, and what takes its place.
WITHOUT = {
    "transactions that were running": ("read_v2", "xid = ANY (ended)", "false"),
    "those, in the quick test": ("read_v2", " AND coalesce(ended, '{}') = '{}'", ""),
    "the notice of pruning": ("prune_v2", "(own, 0, ARRAY[cutoff.xid::text])", "(own, 1, '{}')"),
    "heeding that notice": ("read_v2", "NOT pg_visible_in_snapshot(scopes[1]::xid8, since)", "false"),
    "sparing what was running": ("prune_v2", "pg_visible_in_snapshot(xid, cutoff.snapshot)", "true"),
    "the old row's scopes": ("record_v2", "{NEW} || {OLD}", "{NEW}"),
    "a mark that rolls back": ("tend_v2", "'on', true)", "'on', false)"),
    "the tripwire behind a pooler": ("tripwire_v1", "extract(epoch FROM analysed)", "0"),
}


@pytest.mark.parametrize("guard", WITHOUT)
def test_without_any_one_guard_the_promise_breaks(history, rewrite, guard):
    rewrite(*WITHOUT[guard])
    with pytest.raises(BrokenPromiseError):
        history(pooled="pooler" in guard).run(
            20 * STEPS
        )  # writers also prune by chance, which can hide a fault


def test_without_the_tripwire_it_breaks(history, monkeypatch):
    select = Coverage.select
    monkeypatch.setattr(Coverage, "select", lambda *given: select(*given).replace("'now'", "'epoch'"))
    with pytest.raises(BrokenPromiseError):
        history().run()


def test_without_a_tripwire_in_the_callers_own_catch_up_it_breaks(history, monkeypatch):
    read = vars(Express)["_read"]

    async def ignore_it(*given):
        tripwire, is_paused = await read(*given)
        return tripwire and "calm", is_paused

    monkeypatch.setattr(Express, "_read", ignore_it)
    with pytest.raises(BrokenPromiseError):
        history().run()
