"""A worker of an application with an attached engine, which checks all that it reads against the promise.

What one worker can judge alone is a violation. Reads and commits of counters also go into the log, to be
checked against the other workers'.
"""

import random
import time
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, text

import pgfresh
from benchmarks.chaos_history import UNCOMMITTED, Event, Kind, Log
from pgfresh import Watch
from pgfresh.sqlalchemy import AttachedCache

LOCKED = 4
TENANTS = ("north", "south")

# Beside the table `counters`.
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

VERSION = "SELECT version FROM counters WHERE key = :key"
BUMP = "UPDATE counters SET version = version + 1 WHERE key = :key RETURNING version"
AMOUNT = "SELECT amount FROM balances WHERE key = :key"
SECRETS = "SELECT tenant FROM own_secrets"


def violations(folder: Path) -> list[str]:
    path = folder / "violations"
    return path.read_text().splitlines() if path.exists() else []


class Actor:
    """One thread. A step is one unit of work."""

    def __init__(
        self, engine: Engine, cache: AttachedCache, log: Log, folder: Path, seed: str, keys: int
    ) -> None:
        self._engine, self._cache, self._log, self._folder, self._keys = engine, cache, log, folder, keys
        self._random = random.Random(seed)
        self._connection: Connection

    def step(self) -> None:
        weights = {
            self._read_counters: 8,
            self._read_an_order_then_its_customer: 4,
            self._serve_a_tenant: 2,
            self._write_with_a_savepoint: 1,
            self._write_a_customer_then_an_order: 1,
            self._write_under_a_lock: 1,
        }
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
        for key in self._random.choices(range(self._keys), k=10):
            hits = self._cache.stats()["hits"]
            version = self._ask(VERSION, key=key)
            self._log.add(Event(Kind.STRICT, key, version, self._began, self._cache.stats()["hits"] > hits))

    def _write_with_a_savepoint(self) -> None:
        key = self._random.randrange(self._keys)
        self._ask(VERSION, key=key)
        version = self._ask(BUMP, key=key)
        savepoint = self._connection.begin_nested()
        self._do("UPDATE counters SET version = :doomed WHERE key = :key", doomed=UNCOMMITTED, key=key)
        self._log.add(Event(Kind.OWN_WRITE, key, self._ask(VERSION, key=key), time.monotonic()))
        savepoint.rollback()
        self._expect(self._ask(VERSION, key=key) == version, "a read missed a rollback to a savepoint")
        self._connection.commit()
        self._log.add(Event(Kind.COMMIT, key, version, time.monotonic()))
        self._expect(self._ask(VERSION, key=key) >= version, "a read missed its own commit")

    def _write_a_customer_then_an_order(self) -> None:
        customer = self._ask("UPDATE customers SET latest = latest + 1 RETURNING latest")
        self._connection.commit()
        self._do("UPDATE orders SET customer = :customer", customer=customer)
        self._connection.commit()

    def _read_an_order_then_its_customer(self) -> None:
        self._ask("SELECT latest FROM customers")
        time.sleep(self._random.choice((0, 0.01)))  # so that writes commit after the unit's catch-up
        never_cached = self._random.choice(("", " WHERE random() < 2"))
        customer = self._ask("SELECT customer FROM orders" + never_cached)
        self._expect(self._ask("SELECT latest FROM customers") >= customer, "a unit went back in time")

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
