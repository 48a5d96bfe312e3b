"""What the catalog says of a source's table, and whether a trigger on it can see every change."""

from typing import NamedTuple

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches.installation import Connection
from retrieval.sources.definition import Definition
from retrieval.sources.trigger import function_body

_FAMILY = """
    WITH RECURSIVE family (oid, depth) AS (
        SELECT to_regclass(%(table)s)::oid, 0
        UNION ALL SELECT inhrelid, depth + 1 FROM pg_inherits JOIN family ON inhparent = oid)
    SELECT c.oid, nspname, relname, relkind, relpersistence, relispartition, tgenabled,
           tgtype = 29 AND tgqual IS NULL AND tgattr = '', prosrc
    FROM family JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace
    LEFT JOIN pg_trigger t ON tgrelid = c.oid AND tgname = %(trigger)s LEFT JOIN pg_proc p ON p.oid = tgfoid
    ORDER BY depth, relname
"""
_COLUMNS = """
    SELECT attname, attnotnull, attgenerated = 'v' FROM pg_attribute
    WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_UNIQUE_KEYS = """
    SELECT indisprimary, ARRAY(
        SELECT attname::text FROM unnest(indkey) WITH ORDINALITY AS k (attnum, place)
        JOIN pg_attribute USING (attnum) WHERE attrelid = indrelid AND place <= indnkeyatts ORDER BY place)
    FROM pg_index
    WHERE indrelid = %s AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
"""


class Member(NamedTuple):
    """The table, or one of its partitions."""

    oid: int
    schema: str
    name: str
    kind: str
    persistence: str
    is_partition: bool
    trigger_state: str | None
    fires_on_every_row: bool | None
    function_body: str | None

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)


class Column(NamedTuple):
    not_null: bool
    virtual: bool


class Table:
    """Raises `InputError` if there is none."""

    def __init__(self, connection: Connection, name: TableName, trigger: str) -> None:
        rows = connection.execute(_FAMILY, {"table": name.sql, "trigger": trigger})
        self.family = [Member(*row) for row in rows]
        if not self.family:
            raise InputError(
                f'There is no table {name}. Name it as in SQL, with its schema if need be: shop."News".'
            )
        root = self.family[0]
        self.name = root.table
        self.columns = {column: Column(*rest) for column, *rest in connection.execute(_COLUMNS, [root.oid])}
        self._unique = connection.execute(_UNIQUE_KEYS, [root.oid]).fetchall()
        self.primary_key = next((tuple(columns) for primary, columns in self._unique if primary), ())

    def require_suitable(self, source: Definition) -> None:
        for member in self.family:
            if objection := _objection(member, is_root=member is self.family[0]):
                raise InputError(f"{member.table} {objection}")
        for column in source.columns:
            if column not in self.columns:
                raise InputError(f"{self.name} has no column {column!r}. It has: {', '.join(self.columns)}.")
            if self.columns[column].virtual:
                raise InputError(f"Triggers cannot read the virtual column {column}. Make it STORED.")
        unique = any(set(columns) <= set(source.key) for _, columns in self._unique)
        if not unique or not all(self.columns[column].not_null for column in source.key):
            remedy = f"Use its primary key, {','.join(self.primary_key)}." if self.primary_key else "Add one."
            raise InputError(f"The key of {self.name} must be NOT NULL and have a unique index. {remedy}")

    def disabled(self) -> TableName | None:
        """A member whose trigger somebody has turned off, perhaps for a bulk load."""
        return next((member.table for member in self.family if member.trigger_state == "D"), None)

    def is_followed(self, source: Definition) -> bool:
        body = function_body(source)
        return all(
            member.trigger_state == "A" and member.fires_on_every_row and member.function_body == body
            for member in self.family
        )


def _objection(member: Member, *, is_root: bool) -> str | None:
    if member.kind in ("v", "m"):
        return "is a view, which takes no row triggers. Add the table that it reads, with --where."
    if member.kind not in ("r", "p"):
        return "is not a table of this database, so no trigger sees its changes. Copy it into one."
    if member.persistence != "p":
        return "is unlogged or temporary, so it can be emptied unseen. Make it an ordinary table."
    if not is_root and not member.is_partition:
        return "inherits from the source's table, whose triggers do not cover it. Use partitions instead."
    return None
