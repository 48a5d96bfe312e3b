"""Gives the tables of an ORM's models the watches that their keys imply."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from db_triggers.errors import PgfreshError
from db_triggers.names import TableName
from db_triggers.watches import catalog
from db_triggers.watches.catalog import Relation
from db_triggers.watches.installation import ChangeError, Installer, lacking
from db_triggers.watches.watch import Watch, encode_filter

# Each scope column makes every write dearer, and few queries pin a table by more than its first few keys.
MAX_SCOPES = 6
SHOWN_TABLES = 3
# Only for these does a query's parameter spell a value as the trigger does.
_SCOPE_TYPES = {"smallint", "integer", "bigint", "uuid", "text", "character varying"}


@dataclass
class Outcome:
    installed: list[Watch] = field(default_factory=list)
    removed: list[TableName] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Why some tables can have no watch."""
    failures: dict[str, list[TableName]] = field(default_factory=dict)
    """The tables that each cause kept from changing."""

    def failure_lines(self) -> Iterator[str]:
        for cause, tables in self.failures.items():
            rest = len(tables) - SHOWN_TABLES
            names = ", ".join(map(str, tables[:SHOWN_TABLES])) + f" and {rest} more" * (rest > 0)
            yield f"Could not change the watch of {names}: {cause}."


def key_watch(table: TableName, keys: Iterable[str]) -> Watch:
    return Watch(str(table), via="log", scope=list(dict.fromkeys(keys))[:MAX_SCOPES])


def follow(installer: Installer, keys: Mapping[TableName, Sequence[str] | None], mark: str = "") -> Outcome:
    """Installs and mends the tables' watches. With nothing to do, it locks no table.

    `keys` has each table's key columns, or `None` if it should have no watch. Only a watch that was
    installed with the same `mark` is ever replaced or removed, since someone chose any other.
    Each table changes in a transaction of its own, as holding many locks could deadlock a live site.
    """
    outcome = Outcome()
    for columns, family in zip(keys.values(), installer.inspect(list(keys)), strict=True):
        # A view is followed through its tables, and a partition through its parent.
        if not family or family[0].partition or family[0].kind in ("v", "m"):
            continue
        table, marked = family[0], _is_marked(family[0], mark)
        if columns is not None and (problem := catalog.unwatchable(family)):
            outcome.skipped.append(problem)
        try:
            if watch := wanted(family, columns, mark):
                comment = mark + encode_filter(watch) if mark and (marked or not table.watch) else None
                if lacking(watch, family) and installer.install(watch, replace=True, comment=comment):
                    outcome.installed.append(watch)
            elif marked and installer.uninstall(str(table.table)):
                outcome.removed.append(table.table)
        except PgfreshError as error:
            cause = error.cause if isinstance(error, ChangeError) else str(error).rstrip(".")
            outcome.failures.setdefault(cause, []).append(table.table)
    with suppress(PgfreshError):  # doctor reports what is left undone
        installer.tidy()
    return outcome


def wanted(family: Sequence[Relation], keys: Sequence[str] | None, mark: str) -> Watch | None:
    """The watch that `follow` gives the table as it is, which may be some migrations behind its model."""
    if keys is None or not family or family[0].partition or catalog.unwatchable(family):
        return None
    table = family[0]
    if table.watch and not _is_marked(table, mark):
        return table.watch
    return key_watch(table.table, (key for key in keys if (table.columns or {}).get(key) in _SCOPE_TYPES))


def _is_marked(table: Relation, mark: str) -> bool:
    """The comment repeats the watch, so it no longer fits once someone has put another in its place."""
    comments = [trigger.get("comment") for trigger in table.reporting]
    return bool(mark) and table.watch is not None and mark + encode_filter(table.watch) in comments
