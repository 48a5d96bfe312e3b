"""The chaos run's transparent mode: an application with an attached engine, which checks all that it reads.

What one worker can judge alone is a violation. Reads and commits of counters also go into the log, to be
checked against the other workers'.
"""

import random
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, create_engine, text
from sqlalchemy.exc import InternalError, OperationalError

import pgfresh.sqlalchemy
from benchmarks.chaos_cluster import address
from benchmarks.chaos_history import TABLES, UNCOMMITTED, Event, Kind, Log, Route, table_of
from pgfresh import Listener, Watch, cached

LOCKED = 4
TENANTS = ("north", "south")

# Beside the tables of counters.
SCHEMA = (
    "CREATE TABLE customers (latest bigint NOT NULL); INSERT INTO customers VALUES (0)",
    "CREATE TABLE orders (customer bigint NOT NULL); INSERT INTO orders VALUES (0)",
    "CREATE TABLE balances (key integer PRIMARY KEY, amount bigint NOT NULL DEFAULT 0)",
    f"INSERT INTO balances SELECT generate_series(0, {LOCKED - 1})",
    "CREATE TABLE locks AS SELECT key FROM balances",
    "CREATE TABLE secrets (tenant text); INSERT INTO secrets VALUES ('north'), ('south')",
    # The same as a policy would do, for a role that may be a superuser.
    "CREATE VIEW own_secrets AS SELECT * FROM secrets WHERE tenant = current_setting('app.tenant', true)",
)
WATCHES = (
    Watch("balances", via="log", scope="key"),
    *(Watch(table, via="log") for table in ("customers", "orders", "secrets")),
)

# A promotion loses commits, and raises every version by more than that.
EPOCH = "current_setting('chaos.epoch')::bigint"
VERSION = f"SELECT version + {EPOCH} FROM {{}} WHERE key = :key"
BUMP = f"UPDATE {{}} SET version = version + 1 WHERE key = :key RETURNING version + {EPOCH}"
CUSTOMER = f"SELECT latest + {EPOCH} FROM customers"
AMOUNT = "SELECT amount FROM balances WHERE key = :key"
SECRETS = "SELECT tenant FROM own_secrets"
# Functions read counters in bands this wide, so that most writes leave their rows the same.
BAND = 4


_thread = threading.local()


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, *arguments: Any, **options: Any) -> Any:
        _thread.missed = True
        return super().execute(*arguments, **options)


def attached_engine(folder: Path, server: str, listener: Listener, *, strict: bool) -> Engine:
    """Its pool has one connection for two threads, so that tenants take turns on it."""

    def connect() -> psycopg.Connection[Any]:
        return psycopg.connect(address(folder, server), prepare_threshold=None, cursor_factory=_Cursor)

    # Those who read from a standby would otherwise stay on it after its promotion.
    lifetime = 5 if server == "standby" else -1
    engine = create_engine(
        "postgresql+psycopg://", creator=connect, pool_size=1, max_overflow=1, pool_recycle=lifetime
    )
    pgfresh.sqlalchemy.attach(engine, listener=listener, strict=strict)
    return engine


class Functions:
    """One worker's cached functions. They learn their tables, and so are rechecked."""

    def __init__(self, listener: Listener) -> None:
        self.highest_version = cached(listener)(_highest_version)
        self.order_and_customer = cached(listener)(_order_and_customer)


def _highest_version(connection: Connection, key: int) -> int:
    """The highest in its band."""
    _thread.missed = True
    query = f"SELECT (version | {BAND - 1}) + {EPOCH} FROM {table_of(key)} WHERE key = :key"
    return connection.execute(text(query), {"key": key}).scalar_one()


def _order_and_customer(connection: Connection) -> list[int]:
    columns = {"orders": "customer", "customers": "latest"}
    queries = [f"SELECT {column} / {BAND} + {EPOCH} FROM {table}" for table, column in columns.items()]
    return [connection.execute(text(query)).scalar_one() for query in queries]


def violations(folder: Path) -> list[str]:
    path = folder / "violations"
    return path.read_text().splitlines() if path.exists() else []


class Actor:
    """One thread. Each of its steps is one unit of work."""

    def __init__(
        self, engine: Engine, functions: Functions, route: Route, log: Log, folder: Path, seed: str, keys: int
    ) -> None:
        self._engine, self._folder, self._log = engine, folder, log
        self._functions = functions
        self._on_standby = route == Route.STANDBY
        self._event = partial(Event, route=route)
        self._random = random.Random(seed)
        # The table that notifies is never cached, unless a fault has switched it to the log.
        self._keys = [key for key in range(keys) for _ in range(30 if table_of(key) == "logged" else 1)]
        self._connection: Connection

    def act(self) -> None:
        try:
            self._step()
        except OperationalError:
            time.sleep(0.02)
        except InternalError as error:
            # psycopg's own words for a backend that was terminated just after it had answered.
            if "received 2 results" not in str(error):
                raise
        time.sleep(0.005)

    def _step(self) -> None:
        weights = {
            self._read_counters: 8,
            self._read_an_order_then_its_customer: 4,
            self._call_functions: 4,
            self._serve_a_tenant: 2,
        }
        if self._on_standby:
            weights[self._ask_the_standby_itself] = 4
        else:
            writing = (
                self._write_with_a_savepoint,
                self._write_a_customer_then_an_order,
                self._write_under_a_lock,
            )
            weights |= dict.fromkeys(writing, 1)
        [scenario] = self._random.choices(list(weights), list(weights.values()))
        self._began = time.monotonic()
        with pgfresh.fresh(), self._engine.connect() as self._connection:
            scenario()

    def _ask(self, sql: str, **values: object) -> Any:
        return self._connection.execute(text(sql), values).scalar()

    def _do(self, sql: str, **values: object) -> None:
        self._connection.execute(text(sql), values)

    def _expect(self, kept: bool, violation: str) -> None:
        if not kept:
            with (self._folder / "violations").open("a") as file:
                print(violation, file=file)

    def _read_counters(self) -> None:
        for key in self._random.choices(self._keys, k=10):
            _thread.missed = False
            self._note_read(key, self._ask(VERSION.format(table_of(key)), key=key))

    def _note_read(self, key: int, version: int) -> None:
        self._log.add(self._event(Kind.STRICT, key, version, self._began, not _thread.missed))
        self._expect(version >= self._connection.info.get(key, 0), "a read was older than its standby")

    def _ask_the_standby_itself(self) -> None:
        """No later read over this connection may give less, in this unit or any other."""
        counters = " UNION ALL ".join(f"SELECT key, version + {EPOCH} FROM {table}" for table in TABLES)
        self._connection.info.update(self._connection.execute(text(f"{counters} WHERE random() < 2")).all())
        self._random.choice((self._read_counters, self._call_functions))()

    def _call_functions(self) -> None:
        for key in self._random.choices(self._keys, k=5):
            _thread.missed = False
            self._note_read(key, self._functions.highest_version(self._connection, key))
        if self._on_standby:  # where a hit may be fresher than the miss that follows it
            return
        order, customer = self._functions.order_and_customer(self._connection)
        self._expect(customer >= order, "a function went back in time")
        self._expect(
            self._functions.order_and_customer(self._connection)[0] >= order, "a unit went back in time"
        )

    def _write_with_a_savepoint(self) -> None:
        table = table_of(key := self._random.choice(self._keys))
        read = partial(self._ask, VERSION.format(table), key=key)
        read()
        version = self._ask(BUMP.format(table), key=key)
        savepoint = self._connection.begin_nested()
        self._do(f"UPDATE {table} SET version = {UNCOMMITTED} WHERE key = :key", key=key)
        self._log.add(self._event(Kind.OWN_WRITE, key, read(), time.monotonic()))
        savepoint.rollback()
        self._expect(read() == version, "a read missed a rollback to a savepoint")
        self._connection.commit()
        self._log.add(Event(Kind.COMMIT, key, version, time.monotonic()))
        self._expect(read() >= version, "a read missed its own commit")

    def _write_a_customer_then_an_order(self) -> None:
        self._do("UPDATE customers SET latest = latest + 1")
        self._connection.commit()
        self._do("UPDATE orders SET customer = (SELECT latest FROM customers)")
        self._connection.commit()

    def _read_an_order_then_its_customer(self) -> None:
        self._ask(CUSTOMER)
        time.sleep(self._random.choice((0, 0.02)))  # so that writes commit after the unit's catch-up
        never_cached = " WHERE random() < 2" * (self._on_standby or self._random.random() < 0.5)
        customer = self._ask(f"SELECT customer + {EPOCH} FROM orders{never_cached}")
        self._expect(self._ask(CUSTOMER) >= customer, "a unit went back in time")

    def _write_under_a_lock(self) -> None:
        key = self._random.randrange(LOCKED)
        self._ask(AMOUNT, key=key)
        time.sleep(self._random.choice((0, 0.01)))
        row_lock = "SELECT key FROM locks WHERE key = :key FOR UPDATE"
        self._do(row_lock if key % 2 else "SELECT pg_advisory_xact_lock(:key)", key=key)
        before = self._ask(AMOUNT, key=key)
        after = self._ask(
            "UPDATE balances SET amount = amount + 1 WHERE key = :key RETURNING amount", key=key
        )
        self._expect(after == before + 1, "a read under a lock was stale")
        self._connection.commit()

    def _serve_a_tenant(self) -> None:
        tenant = self._random.choice(TENANTS)
        self._do("SELECT set_config('app.tenant', :tenant, true)", tenant=tenant)
        self._expect(self._ask(SECRETS) == tenant, "a tenant got another's rows")
        self._connection.commit()
        self._expect(self._ask(SECRETS) is None, "a tenant's rows outlived its transaction")
