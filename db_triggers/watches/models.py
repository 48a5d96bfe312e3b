"""Gives the tables of an ORM's models the watches that their keys imply."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from db_triggers.errors import PgfreshError
from db_triggers.names import TableName
from db_triggers.watches import catalog
from db_triggers.watches.catalog import Relation
from db_triggers.watches.installation import ChangeError, Installer, lacking
from db_triggers.watches.watch import Watch, encode_filter, scope_columns

# Each scope column makes every write dearer (`benchmarks.writes --scopes`). A wide model has about half this.
MAX_SCOPES = 32
SHOWN_TABLES = 3
# Only for these does a query's parameter spell a value as the trigger does.
_SCOPE_TYPES = {"smallint", "integer", "bigint", "uuid", "text", "character varying", "varchar"}
SCOPE_TYPES = "an integer, a uuid, or text that is compared byte for byte"


@dataclass(frozen=True)
class Keys:
    """The columns that a model's rows are looked up by."""

    primary: Sequence[str] = ()
    unique: Sequence[str] = ()
    foreign: Sequence[str] = ()
    chosen: Sequence[str] | None = None
    """The user's own list, which takes the place of the others."""

    def watch(self, table: TableName, family: Sequence[Relation] = ()) -> Watch:
        """`family` is what the catalog says of the table, if that is known."""
        # A unique column may hold a token. Under row-level security no listener is told a scope, while
        # a member of pg_read_all_data, whom the policies bind, could still select it from the log.
        unique = () if any(member.row_security for member in family) else self.unique
        implied = list(dict.fromkeys([*self.primary, *unique, *self.foreign]))[:MAX_SCOPES]
        return Watch(str(table), via="log", scope=implied if self.chosen is None else self.chosen)

    def only(self, usable: Callable[[str], bool]) -> "Keys":
        primary, unique, foreign = (
            [*filter(usable, each)] for each in (self.primary, self.unique, self.foreign)
        )
        return Keys(primary, unique, foreign, self.chosen and [*filter(usable, self.chosen)])


def can_scope(column_type: str | None) -> bool:
    """Takes a type as SQL spells it, such as `VARCHAR(50) COLLATE "C"`."""
    return re.sub(r"\(\d+\)| collate .*", "", (column_type or "").lower()) in _SCOPE_TYPES


@dataclass
class Outcome:
    installed: list[Watch] = field(default_factory=list)
    removed: list[TableName] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Why some tables can have no watch, or lack a scope that was chosen."""
    failures: dict[str, list[TableName]] = field(default_factory=dict)
    """The tables that each cause kept from changing."""

    def failure_lines(self) -> Iterator[str]:
        for cause, tables in self.failures.items():
            rest = len(tables) - SHOWN_TABLES
            names = ", ".join(map(str, tables[:SHOWN_TABLES])) + f" and {rest} more" * (rest > 0)
            yield f"Could not change the watch of {names}: {cause}."


def follow(installer: Installer, keys: Mapping[TableName, Keys | None], mark: str) -> Outcome:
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
                comment = mark + encode_filter(watch) if marked or not table.watch else None
                if lacking(watch, family) and installer.install(watch, replace=True, comment=comment):
                    outcome.installed.append(watch)
                if columns and columns.chosen is not None:
                    outcome.skipped += _unmet(watch, columns.chosen, is_ours=bool(comment))
            elif marked and installer.uninstall(str(table.table)):
                outcome.removed.append(table.table)
        except PgfreshError as error:
            cause = error.cause if isinstance(error, ChangeError) else str(error).rstrip(".")
            outcome.failures.setdefault(cause, []).append(table.table)
    with suppress(PgfreshError):  # doctor reports what is left undone
        installer.tidy()
    return outcome


def wanted(family: Sequence[Relation], keys: Keys | None, mark: str) -> Watch | None:
    """The watch that `follow` gives the table as it is, which may be some migrations behind its model."""
    if keys is None or not family or family[0].partition or catalog.unwatchable(family):
        return None
    table = family[0]
    if table.watch and not _is_marked(table, mark):
        return table.watch
    types = table.columns or {}
    return keys.only(lambda column: can_scope(types.get(column))).watch(table.table, family)


def _unmet(watch: Watch, chosen: Sequence[str], *, is_ours: bool) -> list[str]:
    """Why the watch does not have the scopes that were chosen."""
    scopes = scope_columns(watch)
    if is_ours:
        return [
            f"{watch.table} is watched without the scope {column}. In the database, that column is missing, "
            f"is virtual, or is not {SCOPE_TYPES}."
            for column in chosen
            if column not in scopes
        ]
    if set(scopes) == set(chosen):
        return []
    return [
        f"{watch.table} keeps the watch that it has, which may be someone's choice. To give it the scopes "
        f"that you chose, run `pgfresh uninstall {shlex.quote(watch.table)}` and install again."
    ]


def _is_marked(table: Relation, mark: str) -> bool:
    """The comment repeats the watch, so it no longer fits once someone has put another in its place."""
    comments = [trigger.get("comment") for trigger in table.reporting]
    return table.watch is not None and mark + encode_filter(table.watch) in comments
