"""Tells at a constant cost whether the catalog is worth a look.

PostgreSQL analyses a prepared statement again after DDL on any relation that it names, and `'now'` is
fixed when a statement is analysed. So a statement that names the tracked relations, without reading or
locking them, returns a new time only if one of them may have changed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from db_triggers.freshness.generations import TableState


class Fingerprint(NamedTuple):
    """One row of `fingerprint.sql`."""

    position: int
    digest: bytes
    relations: list[int]
    functions: list[int] | None
    types: list[int] | None
    first_schema: str | None


@dataclass(frozen=True)
class Coverage:
    """What the tracked tables' fingerprints were made from, and how the sound ones report."""

    relations: tuple[int, ...] = ()
    functions: tuple[int, ...] = ()
    types: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    """Those that are missing, or that a table earlier on the `search_path` could take."""
    ways: frozenset[str] = frozenset()
    log_version: int = 0
    """Of the function with which to read the log, if any. Either version reads the rows of both."""

    @classmethod
    def of(cls, tables: Sequence[TableState], found: Mapping[TableState, Fingerprint]) -> Self:
        return cls(
            relations=tuple(sorted({oid for row in found.values() for oid in row.relations})),
            functions=tuple(sorted({oid for row in found.values() for oid in row.functions or ()})),
            types=tuple(sorted({oid for row in found.values() for oid in row.types or ()})),
            names=tuple(sorted({t.name.name for t in tables if _may_be_taken(t, found.get(t))})),
            ways=frozenset(
                way for table in tables if not table.verdict.problem for way in table.verdict.ways
            ),
            log_version=max((t.verdict.log_version for t in tables if not t.verdict.problem), default=0),
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        return cls(
            relations=tuple(sorted({oid for part in parts for oid in part.relations})),
            functions=tuple(sorted({oid for part in parts for oid in part.functions})),
            types=tuple(sorted({oid for part in parts for oid in part.types})),
            names=tuple(sorted({name for part in parts for name in part.names})),
            ways=frozenset(way for part in parts for way in part.ways),
            log_version=max((part.log_version for part in parts), default=0),
        )

    def select(self, columns: str) -> str:
        """A statement whose first column is the tripwire."""
        relations = ", ".join(f"'{oid}'::regclass" for oid in self.relations)
        return (
            f"SELECT extract(epoch FROM 'now'::timestamptz)::text, {columns} "
            f"WHERE true OR ARRAY[{relations}]::regclass[] IS NULL"
        )


def _may_be_taken(table: TableState, found: Fingerprint | None) -> bool:
    if found is None:
        return True
    return table.name.schema is None and table.verdict.schema != found.first_schema
