"""What `manage.py pgfresh status` and `doctor` find."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from db_triggers import doctor
from db_triggers.connect import open_psycopg
from db_triggers.doctor import Check
from db_triggers.dsn import Dsn
from db_triggers.errors import PgfreshError
from db_triggers.watches import catalog, models
from db_triggers.watches.installation import lacking
from db_triggers.watches.watch import scope_columns
from pgfresh.django import watches
from pgfresh.django.databases import current_options, database_named, dsn_of
from pgfresh.django.tables import ModelTable, model_tables
from pgfresh.queries.doctor import check_server_log


class ModelStatus(NamedTuple):
    label: str
    state: Literal["cached", "left out", "uncached", "view"]
    detail: str


def is_replica(connection: Any) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_catalog.pg_is_in_recovery()")
        return bool(cursor.fetchone()[0])


def describe_replica(alias: str) -> str:
    if primary := database_named(alias).primary:
        return f"It is a replica, and uses the watches and the listener of {primary.alias!r}."
    if alias in current_options().listeners:
        return "It is a replica, and uses the watches of the primary in PGFRESH['LISTENERS']."
    return "It is a replica, and no alias seems to be its primary. Name one in PGFRESH['REPLICAS']."


def model_statuses(connection: Any) -> list[ModelStatus]:
    tables = model_tables(connection.alias, current_options())
    return sorted(map(_status, tables, watches.installer(connection).inspect([t.name for t in tables])))


def _status(model: ModelTable, family: list[catalog.Relation]) -> ModelStatus:
    verdict = catalog.judge(model.name, family)
    watch = verdict.watch
    if family and family[0].kind in ("v", "m"):
        return ModelStatus(model.label, "view", verdict.problem or f"{model.name} needs no watch of its own")
    if watch and not verdict.problem and watch.via == "log" and not watch.where and not watch.columns:
        scopes = ", ".join(scope_columns(watch))
        return ModelStatus(model.label, "cached", f"{model.name}, by {scopes}" if scopes else str(model.name))
    if model.left_out:
        return ModelStatus(model.label, "left out", model.left_out)
    if verdict.reason is catalog.Reason.UNWATCHABLE:
        return ModelStatus(model.label, "left out", str(verdict.problem))
    if not family:
        detail = f"{model.name} does not exist. Run: manage.py migrate"
    elif (wanted := models.wanted(family, model.keys, watches.MARK)) and lacking(wanted, family):
        detail = f"{model.name} has no sound watch. Run: manage.py pgfresh install"
    else:
        detail = verdict.problem or (
            f"{model.name} has a watch of your own, {watch!r}, which only @cached can use. "
            "To cache its queries too, uninstall that and run: manage.py pgfresh install"
        )
    return ModelStatus(model.label, "uncached", detail)


def examine(connection: Any) -> Iterator[Check]:
    try:
        listener = Dsn.parse(database_named(connection.alias).listener_url())
        with open_psycopg(dsn_of(connection)) as own:
            yield Check("connection", "ok", f"The listener uses {listener}.")
            yield from doctor.check_server(own, listener)
            yield from doctor.check_log(own)
            yield from check_server_log(own)
    except PgfreshError as error:
        yield Check("connection", "failed", str(error))
        return

    if connection.Database.__name__ == "psycopg" and find_spec("psycopg2"):
        remedy = "Uninstall psycopg2, or see the docs to keep Django on it."
        yield Check("driver", "warning", f"Django uses psycopg 3, which it prefers to psycopg2. {remedy}")

    statuses = model_statuses(connection)
    for status in statuses:
        if status.state == "uncached":
            yield Check(status.label, "failed", status.detail)
    cached, left_out = (sum(s.state == state for s in statuses) for state in ("cached", "left out"))
    yield Check("models", "ok" if cached else "warning", f"Cached: {cached}. Left out: {left_out}.")

    with connection.cursor() as cursor:
        cursor.execute("SHOW default_transaction_isolation")
        default = cursor.fetchone()[0]
    level = connection.settings_dict["OPTIONS"].get("isolation_level")
    if default not in ("read committed", "read uncommitted"):
        yield Check("isolation", "warning", f"The default is {default}, under which nothing is cached.")
    elif level and connection.isolation_level.name not in ("READ_COMMITTED", "READ_UNCOMMITTED"):
        yield Check("isolation", "warning", "With this isolation_level, nothing is cached in atomic blocks.")
