"""Cached functions over two simulated databases, with every result checked against the promise."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple
from unittest import mock

from db_triggers.freshness import waiting
from db_triggers.names import TableName
from pgfresh import fresh
from pgfresh.connections.usage import Usage
from pgfresh.core.hit import enclosing_load
from pgfresh.core.memo import Memo
from pgfresh.core.store import Store
from pgfresh.functions.wrapper import build_wrapper
from tests.support.simulation import BOUND, Clock, Connection, Database, Task, Wal, pause

# Each function reads the table of its own name, and then calls another. `rate` has a database to itself.
CALLS = {"price": None, "page": "price", "rate": None, "quote": "rate", "offer": "quote"}
CALLS |= {"cart": None, "till": "cart"}
# The tables that a function names only while it loads. No function is declared over them.
ADDS = {"cart": "stock"}
TTL = 60


class BrokenPromiseError(AssertionError):
    pass


class Read(NamedTuple):
    row: tuple[str, int]
    version: int | None  # None was never committed
    connection: Connection


@dataclass
class Caller:
    strict: bool = False
    strict_inside: bool = False
    in_unit: bool = False
    connection: Connection = field(default_factory=Connection)


class World:
    def __init__(self, names=CALLS, via="notify"):
        self.clock = Clock()
        self._waiter = mock.patch.object(waiting, "ASYNCIO", self.clock)
        self._waiter.start()
        self.wal = Wal()
        self.databases = near, far = [Database(self.clock, self.wal, via) for _ in range(2)]
        self.homes = {name: far if name == "rate" else near for name in names}
        self.memos = {
            name: Memo(
                Store(max_entries=8, ttl=TTL, clock=self.clock),
                database,
                [TableName("public", name)],
                name=name,
            )
            for name, database in self.homes.items()
            if name in CALLS
        }
        self._wrappers = {}
        self.tasks = []
        self.settle()

    def settle(self):
        for database in self.databases:
            database.settle()

    def start(self, name, scope=0, **caller):
        self.tasks.append(Task(self.call(name, scope, Caller(**caller))))
        return self.tasks[-1]

    def finish(self, task):
        for _ in range(60):
            if task.step(3).done:
                return task.result
            self.settle()
            for other in self.tasks:
                other.step()
        raise AssertionError("A call never returned.")

    def close(self):
        for task in self.tasks:
            if not task.done:
                task.interrupt(GeneratorExit)
        for database in self.databases:
            database.disconnect()
        self._waiter.stop()

    def expectation(self, *, strict):
        """A check for a call that begins now."""
        now = self.clock.now
        known = {database: (len(database.commits), database.heard.copy()) for database in self.databases}

        def check(reads):
            for read in reads:
                database = self.homes[read.row[0]]
                count, heard = known[database]
                due = sum(r == read.row and (strict or t + BOUND <= now) for t, r in database.commits[:count])
                if read.version is None or read.version < max(due, heard[read.row]):
                    raise BrokenPromiseError(f"At {now}, {read} was served after {database.commits}.")

        return check

    async def call(self, name, scope, caller, *, inside=False):
        connection, strict = caller.connection, caller.strict_inside if inside else caller.strict
        begins_unit = caller.in_unit and not inside
        check, idle = self.expectation(strict=strict or begins_unit), connection.idle
        with fresh() if begins_unit else nullcontext():
            reads = await self._wrapper(name, strict)(connection, caller, scope)
        borrowed = [read for read in reads if read.connection is not connection]
        if borrowed and not idle:
            raise BrokenPromiseError(f"{connection} was served {borrowed}.")
        check(borrowed)
        return reads

    def _wrapper(self, name, strict):
        """The wrapper that `@cached` would write. The strict one shares its entries with the other."""

        async def function(connection, caller, id):  # noqa: A002 - named after the scope column
            def read(table):
                return Read((table, id), connection.read(self.homes[table], (table, id)), connection)

            reads = [read(name)]
            await pause()
            if (added := ADDS.get(name)) in self.homes:
                reads.append(read(added))
                await pause()
                enclosing_load().read(TableName("public", added), {"id": [id]})
            if inner := CALLS[name]:
                reads += await self.call(inner, id, caller, inside=True)
                await pause()
            return tuple(reads)

        if (name, strict) not in self._wrappers:
            options = {"unkeyed": ["connection", "caller"], "connection": "connection", "scope": "id"}
            memo = self.memos[name]
            usage = Usage(memo.feed, varies=False, keyed=False)
            self._wrappers[name, strict] = build_wrapper(
                function, memo, usage, strict=strict, **options
            ).wrapper
        return self._wrappers[name, strict]
