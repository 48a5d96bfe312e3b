"""A session's state: all that makes a statement give other rows there than elsewhere. One query reads it."""

import json
import math
import os
import socket
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

from db_triggers import routes
from db_triggers.freshness.generations import SERVER_COLUMNS, Freshness, Server, tick
from db_triggers.freshness.replicas import REPLAYED, Position
from db_triggers.freshness.rounds import Waiter
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName, literal
from db_triggers.threads import system_clock
from pgfresh.connections import settings
from pgfresh.connections.wire import Status, Wire, sqlstate

# These decide what a statement's text means, so each combination is examined by itself.
_MEANING = (
    "standard_conforming_strings search_path row_security transform_null_equals array_nulls backslash_quote"
).split()
# These decide only what its values and results look like.
_LOOKS = """
    TimeZone DateStyle IntervalStyle extra_float_digits bytea_output client_encoding lc_monetary
    default_text_search_config lc_numeric lc_time xmloption xmlbinary timezone_abbreviations
    quote_all_identifiers gin_fuzzy_search_limit
""".split()
_TEMPORARY_NAMES = """
    SELECT relname::text FROM pg_catalog.pg_class
    WHERE relnamespace OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema()
    UNION SELECT typname::text FROM pg_catalog.pg_type
    WHERE typnamespace OPERATOR(pg_catalog.=) pg_catalog.pg_my_temp_schema() ORDER BY 1
"""
_UNKNOWN_SETTING = "42704"
_NOT_OFFERED = ("0A", "42")  # classes of SQLSTATE: not supported, not defined or not allowed

# For each address that was asked, whether Pgpool-II answers there.
_balancers: dict[object, bool] = {}


class State(NamedTuple):
    meaning: str
    """The database, the role, the search_path and the like."""
    looks: str
    settings: Mapping[str, str | None]
    """Custom ones, and others that some statement reads by name."""
    oids: Mapping[TableName, int | None]
    """What some table names with no schema stand for."""
    has_temporary: bool
    standard_strings: bool
    isolation: str
    default_isolation: str
    written: bool
    server: Server
    standby: bool
    position: Position | None
    """How far a standby had replayed at least, if it tells."""
    pooled: bool
    """Behind a pooler, the next transaction may run in another session."""
    balanced: bool
    """Whether other statements may go to another server than this answer came from."""
    has_timeout: bool
    """Whether it limits how long a statement may run or wait for a lock."""
    idle_limits: tuple[float, float]
    """After how many seconds of silence the server ends it: outside a transaction, and inside one."""
    runs_plpgsql: bool
    in_transaction: bool
    read_at: int
    read_time: float
    epoch: Hashable

    def is_heard_by(self, freshness: Freshness) -> bool:
        """Whether it is in the listener's database, on that server or on a standby of it."""
        ours = freshness.server
        if self.position is None or ours is None:
            return self.server == ours and not self.standby
        follows = freshness.replicas.follows_primary(self.position)
        return bool(follows) and self.server.database == ours.database

    def is_set_like(self, other: "State") -> bool:
        """On whatever server, and taking a setting that was undone for one that was never made."""
        same = (self.meaning, self.looks) == (other.meaning, other.looks)
        return same and all(
            (other.settings.get(n) or "") == (value or "") for n, value in self.settings.items()
        )

    def resembles(self, other: "State") -> bool:
        same = self.meaning == other.meaning and self.looks == other.looks and self.server == other.server
        return same and all(other.settings.get(name, ...) == value for name, value in self.settings.items())


@lru_cache(maxsize=64)
def _query(custom: tuple[str, ...], tables: tuple[TableName, ...], with_position: bool) -> str:
    def values(names: Sequence[str]) -> str:
        calls = ", ".join(f"pg_catalog.current_setting({literal(name)}, true)" for name in names)
        return f"ARRAY[{calls}]::pg_catalog.text[]"

    def seconds(name: str) -> str:
        return f"EXTRACT(epoch FROM pg_catalog.current_setting('{name}')::pg_catalog.interval)"

    oids = ", ".join(f"pg_catalog.to_regclass({literal(table.sql)})" for table in tables)
    return f"""SELECT pg_catalog.json_build_array(
        {values(_MEANING)}, CURRENT_USER, SESSION_USER, pg_catalog.current_schemas(false),
        {values(_LOOKS)}, {values(custom)}, ARRAY[{oids}]::pg_catalog.int8[],
        {values(["transaction_isolation", "default_transaction_isolation"])},
        {values(["statement_timeout", "lock_timeout"])},
        ARRAY[{seconds("idle_session_timeout")}, {seconds("idle_in_transaction_session_timeout")}],
        pg_catalog.has_language_privilege('plpgsql', 'USAGE'),
        pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL,
        pg_catalog.pg_my_temp_schema()::pg_catalog.int8,
        EXISTS (SELECT FROM pg_catalog.pg_stat_get_wal_senders()), pg_catalog.inet_client_port(),
        {REPLAYED if with_position else "NULL"},
        pg_catalog.pg_backend_pid(), pg_catalog.pg_is_in_recovery(), {SERVER_COLUMNS})::pg_catalog.text"""


async def read_state(wire: Wire, tables: tuple[TableName, ...], epoch: Hashable) -> State:
    read_at, in_transaction, custom = tick(), wire.status() is Status.OPEN, tuple(sorted(settings.names))
    read_time, answer = system_clock(), await _ask(wire, custom, tables)
    *configured, written, temporary, replicated, port, replayed, pid, standby, database, instance = answer
    meaning, *names, looks, values, oids, isolation, timeouts, idle_limits, runs_plpgsql = configured
    # A temporary table hides a real one of the same name.
    hidden = await wire.rows(_TEMPORARY_NAMES) if temporary else []
    return State(
        meaning=sys.intern(json.dumps([database, meaning, names, hidden])),
        looks=sys.intern(json.dumps(looks)),
        settings=dict(zip(custom, values, strict=True)),
        oids=dict(zip(tables, oids, strict=True)),
        has_temporary=bool(hidden),
        standard_strings=meaning[0] == "on",
        isolation=isolation[0],
        default_isolation=isolation[1],
        written=written,
        server=Server(database, instance),
        standby=standby,
        pooled=wire.KNOWN and pid != wire.backend_pid() and wire.route() not in routes.unpooled,
        position=Position.parse(replayed) if standby and replayed else None,
        balanced=replicated and wire.KNOWN and await _is_pgpool(wire, port),
        has_timeout=timeouts != ["0", "0"],
        idle_limits=(idle_limits[0] or math.inf, idle_limits[1] or math.inf),
        runs_plpgsql=runs_plpgsql,
        in_transaction=in_transaction,
        read_at=read_at,
        read_time=read_time,
        epoch=epoch,
    )


async def _ask(wire: Wire, custom: tuple[str, ...], tables: tuple[TableName, ...]) -> list[Any]:
    """Some services refuse to give a standby's position, and that must not fail the caller's transaction."""

    async def ask(with_position: bool) -> list[Any]:
        [(answer,)] = await wire.rows(_query(custom, tables, with_position))
        return list(json.loads(answer or ""))

    *_, standby, _, _ = answer = await ask(bool(wire.tells_position))
    if standby and wire.tells_position is None:
        try:
            async with wire.scratch() if wire.status() is Status.OPEN else nullcontext():
                answer = await ask(True)
            wire.tells_position = True
        except Exception as error:
            if not (sqlstate(error) or "").startswith(_NOT_OFFERED):
                raise
            wire.tells_position = False
    return answer


async def _is_pgpool(wire: Wire, port_at_server: int | None) -> bool:
    """Pgpool-II sends our query to the primary, and may send the application's reads to a standby.

    Only a SHOW of its own gives it away, and PostgreSQL logs that as an error. So it is asked once for each
    address, and only where the server has standbys and something stands between it and us.
    """
    with socket.socket(fileno=os.dup(wire.fileno())) as duplicate:
        local, address = duplicate.getsockname(), duplicate.getpeername()
    if isinstance(local, tuple) and local[1] == port_at_server:
        return False
    if address not in _balancers:
        try:
            async with wire.scratch():
                await wire.run("SHOW pool_version")
            _balancers[address] = True
        except Exception as error:
            if sqlstate(error) != _UNKNOWN_SETTING:
                raise
            _balancers[address] = False
    return _balancers[address]


async def learn_primary(state: State, feed: Feed, waiter: Waiter) -> None:
    """The listener reads its own cluster and timeline only once a standby has been reported."""
    is_unknown = state.position and feed.freshness.replicas.follows_primary(state.position) is None
    if is_unknown and (signal := feed.request_round()):
        await waiter.wait(signal, feed.freshness.max_staleness)


def report_server(state: State, feed: Feed) -> None:
    """A primary that is not the listener's may mean a failover that the listener has not noticed."""
    if state.position:
        feed.freshness.replicas.observe(state.server.instance, state.position)
    if not state.standby and feed.freshness.reconnects_for(state.server):
        feed.request_round()
