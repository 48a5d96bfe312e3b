"""Decides from the catalog whether every write to a table will be heard."""

import json
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import Any

from db_triggers.names import TableName, literal
from db_triggers.watches import log_ddl, sql
from db_triggers.watches.ddl import TRIGGERS, is_our_function
from db_triggers.watches.watch import (
    Via,
    Watch,
    compared_columns,
    covers,
    decode_filter,
    install_command,
    on_table,
    scope_columns,
)

FINGERPRINT, INSPECT = (
    sql.read("members") + sql.read(name).replace("{log_functions}", log_ddl.FUNCTION_NAMES)
    for name in ("fingerprint", "inspect")
)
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
    role: str
    """It is the "named" relation, the "child" of another, or "read" by a view."""
    parents: list[int]
    log: dict[str, str] | None
    extension: str | None = None
    """The extension that keeps its rows elsewhere, if any."""
    virtual: Sequence[str] = ()
    """Its virtual generated columns. A trigger's WHEN computes them, but its function reads NULL."""

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)

    @property
    def has_own_triggers(self) -> bool:
        return any(not trigger["cloned"] for trigger in (self.triggers or {}).values())

    @property
    def reporting(self) -> list[dict[str, Any]]:
        """The triggers that count. A partition may have kept its own beside the copies of its parent's."""
        triggers = list((self.triggers or {}).values())
        return [trigger for trigger in triggers if trigger["cloned"]] or triggers

    @property
    def watches(self) -> list[Watch]:
        """What each of those triggers records, whether or not it is intact."""
        return [watch for trigger in self.reporting if (watch := _recorded(self.table, trigger))]

    @property
    def watch(self) -> Watch | None:
        return next(iter(self.watches), None)

    @property
    def log_versions(self) -> set[int]:
        return {trigger["version"] for trigger in self.reporting if trigger["version"]}


class Reason(Enum):
    """The kind of a verdict's problem."""

    NO_TABLE = auto()
    UNWATCHABLE = auto()
    NO_WATCH = auto()
    """It could have a watch and has none. For a view, that holds for a table beneath it."""
    UNSOUND = auto()
    """It has a watch, but some writes may go unheard."""


@dataclass(frozen=True)
class Verdict:
    """What is known of a table. With a `problem`, which includes the remedy, it must not be cached."""

    problem: str | None = None
    watch: Watch | None = None
    oid: int | None = None
    schema: str | None = None
    relations: frozenset[str] = frozenset()
    """The names of the tables whose writes change it. `oids` has the same, for the log."""
    oids: frozenset[int] = frozenset()
    scope_types: Mapping[str, str | None] = field(default_factory=dict)
    """The scope columns that every one of those tables reports."""
    row_security: bool = False
    ways: frozenset[str] = frozenset()
    """The `via` of each of their watches that can be heard."""
    log_version: int = 0
    """The newest version of the log's functions that they use, if any."""
    reason: Reason | None = None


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


def judge(name: TableName, family: Sequence[Relation], *, pooled: bool = False) -> Verdict:
    """`pooled` says that the reader hears no notifications."""
    if not family:
        missing = f"{name} does not exist. Check the name, the database and the search_path."
        return Verdict(missing, reason=Reason.NO_TABLE)
    root = family[0]
    watches = [watch for member in family for watch in member.watches]
    versions = {version for member in family for version in member.log_versions}
    problems = (_problem(lineage(table, family), "log" if pooled else "notify") for table in _sources(family))
    unheard = ((Reason.UNSOUND, _unheard(watch)) for watch in watches if pooled and watch.via == "notify")
    reason, problem = next(filter(None, chain(problems, unheard)), (None, None))
    return Verdict(
        problem=problem,
        reason=reason,
        watch=root.watch,
        oid=root.oid,
        schema=root.schema,
        relations=frozenset(f"{member.schema}.{member.name}" for member in family),
        oids=frozenset(member.oid for member in family),
        scope_types=_scope_types(root, watches, versions),
        log_version=max(versions, default=0),
        row_security=any(member.row_security for member in family if member.role != "child"),
        ways=frozenset(watch.via for watch in watches if not pooled or watch.via == "log"),
    )


def _scope_types(root: Relation, watches: Sequence[Watch], versions: set[int]) -> dict[str, str | None]:
    types = root.columns or {}
    # Version 1 of the log compares all old and new scopes at once. If one column has a nondeterministic
    # collation, that takes 'Ops' and 'ops' in another for the same, and the old value is not logged.
    if 1 in versions and any(None in map(types.get, scope_columns(watch)) for watch in watches):
        return {}
    return {
        column: types.get(column)
        for column in (scope_columns(root.watch) if root.watch else ())
        if all(column in scope_columns(watch) for watch in watches)
    }


def _unheard(watch: Watch) -> str:
    logged = Watch(watch.table, where=watch.where, columns=watch.columns, scope=watch.scope, via="log")
    return (
        f"{watch.table} reports by NOTIFY, which does not reach a listener behind a transaction pooler. "
        f"Give the listener a direct URL, or run: {install_command(logged)}"
    )


def _sources(family: Sequence[Relation]) -> list[Relation]:
    """The relations that hold the rows: the named one, or those beneath a view."""
    if family[0].kind != "v":
        return [family[0]]
    return [member for member in family if member.role == "read" and member.kind not in ("v", "c")]


def lineage(table: Relation, family: Sequence[Relation]) -> list[Relation]:
    """The table and then its descendants."""
    found = {table.oid: table}
    while children := [m for m in family if m.oid not in found and not found.keys().isdisjoint(m.parents)]:
        found |= {child.oid: child for child in children}
    return list(found.values())


def _problem(tables: Sequence[Relation], via: Via) -> tuple[Reason, str] | None:
    if tables[0].kind == "m":  # it changes only by REFRESH, which the fingerprint shows
        return None
    if problem := unwatchable(tables):
        return Reason.UNWATCHABLE, problem
    if problem := _unwatched(tables, via):
        return Reason.UNSOUND if tables[0].triggers else Reason.NO_WATCH, problem
    return None


def demanding(verdict: Verdict, needed: Watch | None) -> Verdict:
    """The verdict for a reader who needs to hear of at least what `needed` reports."""
    if needed is None or verdict.oid is None or (verdict.watch and covers(verdict.watch, needed)):
        return verdict
    mend = install_command(needed) + " --replace" * bool(verdict.watch)
    problem = f"Some writes to {needed.table} go unreported. Run: {mend}"
    return replace(verdict, problem=problem, reason=verdict.reason or Reason.UNSOUND)


def unwatchable(family: Sequence[Relation]) -> str | None:
    """Why no trigger can report this table's writes, if so."""
    root = family[0]
    if root.kind == "v":
        tables = ", ".join(str(table.table) for table in _sources(family)) or "none were found"
        return f"{root.table} is a view, which is followed with its tables. Watch those instead: {tables}."
    if root.kind == "m":
        return f"{root.table} is a materialized view, which needs no watch. Name it in @cached as it is."
    for member in family:
        if member.kind not in ("r", "p"):
            what = "a foreign table" if member.kind == "f" else "not a table"
            return f"{member.table} is {what}, so no trigger sees its changes. Do not cache over it."
        if member.extension:
            remedy = f"Run: pgfresh uninstall {shlex.quote(str(root.table))}" if root.triggers else ""
            return (
                f"{member.table} is managed by {member.extension}, which keeps its rows where a watch "
                f"cannot follow them. {remedy or 'It is left uncached.'}"
            )
    return None


def _unwatched(family: Sequence[Relation], via: Via) -> str | None:
    """`via` is the way to recommend for a table that has no watch."""
    root = family[0]
    watch = root.watch or Watch(str(root.table), via=via)
    for member in family:
        if fault := trigger_fault(member, on_table(watch, member.table)):
            if root.partition:
                return f"{member.table} {fault}. Run `pgfresh install` on its partitioned table."
            return f"{member.table} {fault}. Run: {install_command(watch)}"
    return None


def trigger_fault(relation: Relation, watch: Watch, *, exactly: bool = False) -> str | None:
    """How the relation's triggers fall short of `watch` or, with `exactly`, of what installing it makes."""
    if not relation.triggers:
        return "has no watch"
    for event, kind in _TRIGGER_TYPES.items():
        if event == "TRUNCATE" and relation.partition:
            continue  # Postgres does not copy it to partitions; the fingerprint stands in
        # A partition has one from each ancestor that has a watch.
        triggers = [trigger for trigger in relation.reporting if trigger["type"] == kind]
        if not triggers:
            return f"lacks its {event} trigger"
        if fault := next(filter(None, (_fault(relation, trigger) for trigger in triggers)), None):
            return fault
        recorded = filter(None, (_recorded(relation.table, trigger) for trigger in triggers))
        if not any(each == watch if exactly else covers(each, watch) for each in recorded):
            return "has triggers for a different watch"
    # Under such a name, a partitioned table's trigger keeps a watched table from being attached.
    clashing = relation.kind == "p" and not relation.partition and TRIGGERS["INSERT"] in relation.triggers
    if exactly and (clashing or relation.log_versions - {log_ddl.VERSION}):
        return "has the triggers of an earlier release"
    if exactly and relation.log_versions and not log_ddl.is_whole(relation.log):
        return "reports to a change log that lacks a part"
    return None


def _fault(relation: Relation, trigger: dict[str, Any]) -> str | None:
    recorded, version = _recorded(relation.table, trigger), trigger["version"]
    if trigger["enabled"] != "A":
        return f"has a trigger, {trigger['name']}, that is not ENABLE ALWAYS"
    if recorded is None or (recorded.via == "log") != bool(version):
        return "has triggers for a different watch"
    if not is_our_function(trigger["source"], recorded, version):
        return "has a trigger function that was altered"
    if version and not (log_ddl.is_sound(relation.log, version) and trigger["may_log"]):
        return "reports to a change log that is missing, altered or closed to this role"
    # WHEN follows a renamed column, while a new column that takes the old name goes unwatched.
    named = {*recorded.where, *compared_columns(recorded)}
    if (
        trigger["type"] == _TRIGGER_TYPES["UPDATE"]
        and not trigger["cloned"]
        and set(trigger["columns"]) != named
    ):
        return "has a watch on a column that was renamed"
    return None


def _recorded(table: TableName, trigger: dict[str, Any]) -> Watch | None:
    return _decoded(table, trigger["arguments"])


@lru_cache(maxsize=64)  # a table's four triggers record the same
def _decoded(table: TableName, arguments: str) -> Watch | None:
    try:
        return decode_filter(str(table), bytes.fromhex(arguments).split(b"\0")[1].decode())
    except (IndexError, TypeError, ValueError):
        return None
