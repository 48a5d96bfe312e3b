"""Cached functions over two simulated databases, with every result checked against the promise."""

from dataclasses import dataclass, field
from typing import NamedTuple

from db_triggers.names import TableName
from pgfresh.cache.memo import Call, Memo
from retrieval.cache import TtlCache
from tests.support.simulation import BOUND, Clock, Connection, Database, Task, pause

# Each function reads the table of its own name, and then calls another. `rate` has a database to itself.
CALLS = {"price": None, "page": "price", "rate": None, "quote": "rate", "offer": "quote"}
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
    connection: Connection = field(default_factory=Connection)


class World:
    def __init__(self, names=CALLS):
        self.clock = Clock()
        self.databases = near, far = Database(self.clock), Database(self.clock)
        self.homes = {name: far if name == "rate" else near for name in names}
        self.memos = {
            name: Memo(
                TtlCache(max_entries=8, ttl_seconds=TTL, clock=self.clock),
                database,
                [TableName("public", name)],
                name=name,
            )
            for name, database in self.homes.items()
        }
        self.tasks = []
        self.settle()

    def settle(self):
        for database in self.databases:
            database.settle()

    def start(self, name, scope=0, **caller):
        self.tasks.append(Task(self._call(name, scope, Caller(**caller))))
        return self.tasks[-1]

    def finish(self, task):
        for _ in range(20):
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

    async def _call(self, name, scope, caller, *, inside=False):
        memo, connection = self.memos[name], caller.connection
        strict = caller.strict_inside if inside else caller.strict
        check, idle = self.expectation(strict=strict), connection.idle(None)

        async def load(_):
            reads = [Read((name, scope), connection.read(self.homes[name], (name, scope)), connection)]
            await pause()
            if inner := CALLS[name]:
                reads += await self._call(inner, scope, caller, inside=True)
                await pause()
            return tuple(reads)

        if not strict and idle and (entry := memo.peek(scope)):
            reads = entry.read()
        else:
            guard = connection.guard()
            reads = await memo.fetch(Call(scope, load, self.clock.wait, guard, ("id", scope), strict))
        borrowed = [read for read in reads if read.connection is not connection]
        if borrowed and not idle:
            raise BrokenPromiseError(f"{connection} was served {borrowed}.")
        check(borrowed)
        return reads
