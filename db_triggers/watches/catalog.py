"""Decides from the catalog whether every write to a table will be heard."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from db_triggers.names import TableName, literal
from db_triggers.watches import sql
from db_triggers.watches.ddl import TRIGGERS, is_our_function
from db_triggers.watches.watch import (
    Watch,
    compared_columns,
    covers,
    decode_filter,
    install_command,
    on_table,
)

FINGERPRINT = sql.read("members") + sql.read("fingerprint")
INSPECT = sql.read("members") + sql.read("inspect")
WATCHED = sql.read("watched")

# pg_trigger.tgtype: AFTER, for each row except on TRUNCATE.
_TRIGGER_TYPES = {"INSERT": 5, "UPDATE": 17, "DELETE": 9, "TRUNCATE": 32}


@dataclass(frozen=True)
class Relation:
    """One row of `inspect.sql`."""

    oid: int
    schema: str
    name: str
    kind: str
    partition: bool
    row_security: bool
    columns: dict[str, str | None] | None
    triggers: dict[str, dict[str, Any]] | None
    reads: list[str] | None

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)

    @property
    def watch(self) -> Watch | None:
        """The watch that its triggers record, whether or not they are intact."""
        for trigger in (self.triggers or {}).values():
            if watch := _recorded(self.table, trigger):
                return watch
        return None


@dataclass(frozen=True)
class Verdict:
    """What is known of a table. With a `problem`, which includes the remedy, it must not be cached."""

    problem: str | None = None
    watch: Watch | None = None
    oid: int | None = None
    relations: frozenset[str] = frozenset()
    scope_type: str | None = None
    row_security: bool = False


def arguments(tables: Sequence[TableName]) -> tuple[list[str | None], list[str]]:
    """The parameters of `FINGERPRINT` and `INSPECT`."""
    return [table.schema for table in tables], [table.name for table in tables]


def inspect_sql(tables: Sequence[TableName]) -> str:
    """`INSPECT` with its parameters written in, for any driver."""
    schemas, names = (
        f"ARRAY[{', '.join('NULL' if part is None else literal(part) for part in parts)}]"
        for parts in arguments(tables)
    )
    return INSPECT.replace("$1::text[], $2::text[]", f"{schemas}::text[], {names}::text[]")


def families(count: int, rows: Iterable[Any]) -> list[list[Relation]]:
    """Groups `INSPECT`'s rows: for each name, its table and then the descendants."""
    grouped: list[list[Relation]] = [[] for _ in range(count)]
    for position, description in rows:
        grouped[position - 1].append(Relation(**json.loads(description)))
    return grouped


def judge(name: TableName, family: Sequence[Relation]) -> Verdict:
    if not family:
        return Verdict(f"{name} does not exist. Check the name, the database and the search_path.")
    root = family[0]
    watch = root.watch
    # A materialized view changes only by REFRESH, which the fingerprint shows.
    problem = None if root.kind == "m" else unwatchable(family) or _unwatched(family)
    return Verdict(
        problem=problem,
        watch=watch,
        oid=root.oid,
        relations=frozenset(f"{member.schema}.{member.name}" for member in family),
        scope_type=(root.columns or {}).get(watch.scope) if watch and watch.scope else None,
        row_security=root.row_security,
    )


def demanding(verdict: Verdict, needed: Watch | None) -> Verdict:
    """The verdict for a reader who needs to hear of at least what `needed` reports."""
    if needed is None or verdict.oid is None or (verdict.watch and covers(verdict.watch, needed)):
        return verdict
    mend = install_command(needed) + " --replace" * bool(verdict.watch)
    return replace(verdict, problem=f"Some writes to {needed.table} go unreported. Run: {mend}")


def unwatchable(family: Sequence[Relation]) -> str | None:
    """Why no trigger can report this table's writes, if so."""
    root = family[0]
    if root.kind == "v":
        tables = ", ".join(root.reads or ()) or "none were found"
        return f"{root.table} is a view. Watch and name the tables that it reads instead: {tables}."
    if root.kind == "m":
        return f"{root.table} is a materialized view, which needs no watch. Name it in @cached as it is."
    for member in family:
        if member.kind not in ("r", "p"):
            what = "a foreign table" if member.kind == "f" else "not a table"
            return f"{member.table} is {what}, so no trigger sees its changes. Do not cache over it."
    return None


def _unwatched(family: Sequence[Relation]) -> str | None:
    root = family[0]
    watch = root.watch or Watch(str(root.table))
    for member in family:
        if fault := trigger_fault(member, on_table(watch, member.table)):
            if root.partition:
                return f"{member.table} {fault}. Run `pgfresh install` on its partitioned table."
            return f"{member.table} {fault}. Run: {install_command(watch)}"
    return None


def trigger_fault(relation: Relation, watch: Watch, *, exactly: bool = False) -> str | None:
    """How the relation's triggers fall short of `watch` or, with `exactly`, differ from it."""
    if not relation.triggers:
        return "has no watch"
    for event, name in TRIGGERS.items():
        if event == "TRUNCATE" and relation.partition:
            continue  # Postgres does not copy it to partitions; the fingerprint stands in
        trigger = relation.triggers.get(name)
        if trigger is None or trigger["type"] != _TRIGGER_TYPES[event]:
            return f"lacks its {event} trigger"
        if trigger["enabled"] != "A":
            return f"has a trigger, {name}, that is not ENABLE ALWAYS"
        if not is_our_function(trigger["source"]):
            return "has a trigger function that was altered"
        recorded = _recorded(relation.table, trigger)
        if recorded is None or (recorded != watch if exactly else not covers(recorded, watch)):
            return "has triggers for a different watch"
        # WHEN follows a renamed column, while a new column that takes the old name goes unwatched.
        named = {*recorded.where, *compared_columns(recorded)}
        if event == "UPDATE" and not trigger["cloned"] and set(trigger["columns"]) != named:
            return "has a watch on a column that was renamed"
    return None


def _recorded(table: TableName, trigger: dict[str, Any]) -> Watch | None:
    try:
        return decode_filter(str(table), bytes.fromhex(trigger["arguments"]).split(b"\0")[1].decode())
    except (IndexError, TypeError, ValueError):
        return None
