"""A database, a link and callers that move only when told to, around the real cache and heartbeat."""

import contextvars
import json
import types
import zlib
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field

from db_triggers.freshness import replicas, waiting
from db_triggers.freshness.generations import Freshness, Server
from db_triggers.freshness.rounds import Rounds
from db_triggers.listener import payload
from db_triggers.listener.heartbeat import Heartbeat
from db_triggers.listener.link import Pulse
from db_triggers.listener.tripwire import Fingerprint
from db_triggers.watches import catalog, ddl, log_ddl
from db_triggers.watches.watch import encode_filter
from pgfresh import Watch
from pgfresh.connections import handles, settings
from pgfresh.connections.session import Session
from pgfresh.connections.wire import Status, Wire

BOUND = 1.0
RECORD = 64  # a commit's bytes in the WAL
REPLY = object()
SERVER = Server("shop", "today")


@dataclass
class Clock:
    """Also the waiter of every simulated caller."""

    now: float = 0.0

    def __call__(self):
        return self.now

    async def wait(self, signal, timeout):
        deadline = self.now + timeout
        while not signal.done() and self.now < deadline:
            await pause()
        return signal.done()

    def stalls(self, thread):
        return False


@types.coroutine
def pause():
    yield


class Task:
    """A coroutine in a context of its own, stepped by hand."""

    def __init__(self, coroutine):
        self.done = False
        self.result = None
        self._coroutine = coroutine
        self._context = contextvars.Context()

    def step(self, times=1):
        for _ in range(times):
            if not self.done:
                try:
                    self._context.run(self._coroutine.send, None)
                except StopIteration as stop:
                    self.done, self.result = True, stop.value
                except BaseException:
                    self.done = True
                    raise
        return self

    def interrupt(self, error):
        with suppress(error):
            self._context.run(self._coroutine.throw, error())
        self.done = True


@dataclass
class Wal:
    """How many commits the primary has made, and how many of them its standby has replayed."""

    written: int = 0
    replayed: int = 0


def _oid(table):
    return zlib.crc32(table.encode())


class Database:
    """A server with its link to one listener, as which it stands in. A row is a table and a scope."""

    def __init__(self, clock, wal, via):
        self.freshness = Freshness(max_staleness=BOUND, clock=clock)
        self.commits = []  # (time, row)
        self.heard = Counter()  # each row's version, as last notified
        self.link = deque()  # notifications and replies, in the order in which the server sent them
        self.connected = False
        self.pooled = False
        self.ways = defaultdict(lambda: via)
        self._wal = wal
        self._positions = []  # of each commit in the WAL
        self._log = []  # (transaction, table, scope)
        self._pruned = 0  # the transactions below this have left the log
        self._disabled = set()
        self._catalog = Counter()
        self._rounds = Rounds()
        self._beat = None
        self._heartbeat = None

    def version(self, row, replayed=float("inf")):
        return sum(
            r == row and at <= replayed for (_, r), at in zip(self.commits, self._positions, strict=True)
        )

    def write(self, table, scope, *, scoped=True):
        row, transaction = (table, scope), len(self.commits)
        self.commits.append((self.freshness.clock(), row))
        self._wal.written += 1
        self._positions.append(self._wal.written)
        if table in self._disabled:
            return
        if self.ways[table] == "log":  # with no bell, which is only a hint
            self._log.append((transaction, table, f"id={scope}" if scoped else "*"))
        elif self.connected and not self.pooled:
            detail = {"column": "id", "value": str(scope)} if scoped else {}
            self.link.append(
                (json.dumps({"v": 1, "table": f"public.{table}"} | detail), row, self.version(row))
            )

    def prune(self):
        self._log, self._pruned = [], len(self.commits)

    def switch_way(self, table):
        self.ways[table] = "log" if self.ways[table] == "notify" else "notify"
        self._catalog[table] += 1

    def toggle_triggers(self, table):
        self._disabled ^= {table}
        self._catalog[table] += 1

    def deliver(self, count):
        for _ in range(min(count, len(self.link))):
            if (message := self.link.popleft()) is REPLY:
                self._beat.step()
            else:
                text, row, version = message
                self.heard[row] = version
                self.freshness.changed(payload.parse(text))

    def send_heartbeat(self):
        async def beat():
            with self._rounds.round():
                await self._heartbeat.beat()

        if self.connected and (self._beat is None or self._beat.done):
            self._beat = Task(beat()).step()

    def settle(self):
        """Connects if need be, and completes a heartbeat."""
        if not self.connected:
            self.connected = True
            self._heartbeat = Heartbeat(self, self.freshness, lambda _: None)
            self._rounds.open(lambda: None)
            self.freshness.connected(SERVER)
        for _ in range(2):
            self.send_heartbeat()
            while self.link:
                self.deliver(1)

    def disconnect(self):
        self.connected = False
        self.link.clear()
        self.freshness.disconnected("The link broke.")
        if self._beat and not self._beat.done:
            self._beat.interrupt(ConnectionError)
        self._rounds.close()

    # As a cache's feed

    def warm_up(self, tables):
        return None

    def request_round(self):
        return self._rounds.request()

    # As the heartbeat's link

    async def pulse(self, coverage, since):
        changes, end = defaultdict(list), len(self.commits)
        if since is not None and "log" in coverage.ways:
            start = int(since.partition(":")[0])
            if start < self._pruned:
                changes[0].append("*")
            for transaction, table, scope in self._log:
                if transaction >= start:
                    changes[_oid(table)].append(scope)
        news = json.dumps(changes) if changes else None
        return await self._reply(Pulse(str(self._catalog.total()), f"{end}:{end}:", news, ""))

    async def ask(self, queries):
        assert queries == [replicas.WRITTEN]
        return await self._reply([f"1 1 {self._wal.written * RECORD} 1 8192 {2**24}"])

    async def arm(self, coverage, pulse):
        return pulse.tripwire

    async def prepared_transactions(self):
        return []

    async def fingerprints(self, names):
        rows = [Fingerprint(n, self._catalog[t.name], [1], [], [], "") for n, t in enumerate(names, 1)]
        return await self._reply(rows)

    async def inspect(self, names):
        return await self._reply(
            catalog.families(len(names), enumerate((self._inspect(t.name) for t in names), 1))
        )

    async def _reply(self, answer):
        self.link.append(REPLY)
        await pause()
        return answer

    def _inspect(self, table):
        watch = Watch(table, scope="id", via=self.ways[table])
        trigger = {
            "enabled": "D" if table in self._disabled else "A",
            "arguments": f"id\0{encode_filter(watch)}\0".encode().hex(),
            "source": log_ddl.trigger_source(("id",)) if watch.via == "log" else ddl.FUNCTION_SOURCE,
            "version": log_ddl.VERSION if watch.via == "log" else 0,
            "may_log": True,
            "cloned": False,
            "columns": [],
        }
        kinds = zip(ddl.TRIGGERS.values(), (5, 17, 9, 32), strict=True)
        return json.dumps(
            {"oid": _oid(table), "schema": "public", "name": table, "kind": "r", "columns": {"id": "integer"}}
            | {"partition": False, "row_security": False, "role": "named", "parents": []}
            | {"log": log_ddl.digests()}
            | {"triggers": {name: trigger | {"name": name, "type": kind} for name, kind in kinds}}
        )


@dataclass
class Connection:
    """A caller's connection. An old snapshot has seen no write, nor has a standby unless it has a `wal`."""

    written: bool = False
    old_snapshot: bool = False
    standby: bool = False
    writes_as_it_reads: bool = False
    wal: Wal = field(default_factory=Wal)

    def __post_init__(self):
        self.statements = 0
        self.session = Session(_Wire(self))
        waiting.run_blocking(self.session.read_state())  # or no call on it could take the quick path

    def read(self, database, row):
        self.statements += 1
        self.written |= self.writes_as_it_reads
        if self.written:
            return None
        if self.standby:
            return database.version(row, self.wal.replayed)
        return 0 if self.old_snapshot else database.version(row)

    @property
    def idle(self):
        return not (self.written or self.old_snapshot)


class _Wire(Wire):
    def __init__(self, connection):
        self._connection = connection
        self.waiter = waiting.ASYNCIO

    def status(self):
        return Status.IDLE if self._connection.idle else Status.OPEN

    def isolation(self):
        return "repeatable read" if self._connection.old_snapshot else None

    def backend_pid(self):
        return 1

    def traffic(self):
        return self._connection.statements

    async def rows(self, sql):
        connection = self._connection
        replayed = f"1 1 {connection.wal.replayed * RECORD} 0" if replicas.REPLAYED in sql else None
        levels = [self.isolation() or "read committed", "read committed"]
        configured = [["on"], "role", "role", ["public"], [], [None] * len(settings.names), [], levels, []]
        configured += [[0, 0], True]
        configured += [connection.written, 0, False, 1, replayed, 1, connection.standby]
        return [(json.dumps([*configured, *SERVER]),)]


HANDLES = {"Connection": lambda connection: handles.Handle([connection.session])}
handles.LIBRARIES["tests"] = __name__
