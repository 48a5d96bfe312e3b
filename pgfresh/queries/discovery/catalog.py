"""Look up the objects that a tree names by oid. Oids stay text, as they are in the tree."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from db_triggers.names import TableName, literal
from pgfresh.queries.discovery import sql
from pgfresh.queries.discovery.channel import Printer
from pgfresh.queries.discovery.findings import UnreadableError

NO_OID = "0"
_DETERMINISTIC_COLLATIONS = frozenset({NO_OID, "100", "950", "951"})  # none, default, C and POSIX


@dataclass(frozen=True)
class Function:
    oid: str
    schema: str
    name: str
    owner: str
    built_in: bool
    temporary: bool
    volatility: str
    kind: str
    language: str
    changes_context: bool
    """It runs as its owner, or with settings of its own."""
    result: str
    arguments: list[str]
    source: str
    body: str | None
    """The tree of a user's SQL-standard body. Its views and policies are not yet applied."""
    defaults: str | None
    extension: str | None
    steps: list[str]
    """The functions that an aggregate is made of."""
    state_types: list[str]
    initial_state: str
    """The text from which an aggregate's first state is parsed, each time that it runs."""

    def __str__(self) -> str:
        return str(TableName(None if self.built_in else self.schema, self.name))


@dataclass(frozen=True)
class Operator:
    oid: str
    function: str
    supports: list[str]


@dataclass(frozen=True)
class Type:
    oid: str
    schema: str
    name: str
    kind: str
    base: str
    built_in: bool
    temporary: bool
    is_array: bool
    row_of: str | None
    """The table or view whose row type it is."""
    parts: list[str]
    """A domain's base type, an array's or range's element type, or a composite's field types."""
    checks: list[str]
    functions: list[str]


@dataclass(frozen=True)
class Relation:
    oid: str
    schema: str
    name: str
    kind: str
    owner: str
    version: int
    """Changes with its columns, grants, policies and rules."""
    built_in: bool
    temporary: bool
    row_security: bool
    reachable: bool
    columns: dict[str, str]
    keys: dict[str, list[str]]
    """The numbers of the columns of each unique index that tells all its rows apart."""
    has_unwatchable_child: bool

    @property
    def table(self) -> TableName:
        return TableName(self.schema, self.name)


@dataclass(frozen=True)
class Collation:
    oid: str
    deterministic: bool


@dataclass(frozen=True)
class Surroundings:
    """The server, the session and the catalog as a whole, just after the statement was parsed."""

    version: int
    utf8: bool
    little_endian: bool
    log_level: str
    roles: list[str]
    search_path: str
    mixed_equalities: list[list[str]]
    """The operands' types of each = or <> that a user has defined between two different types."""
    witnessed: str


Entry = Function | Operator | Type | Relation | Collation

_QUERIES: Mapping[type[Entry], str] = {
    Function: sql.read("functions"),
    Operator: sql.read("operators"),
    Type: sql.read("types"),
    Relation: sql.read("relations"),
    Collation: sql.read("collations"),
}
_RESOLVE = sql.read("resolve")
_SURROUNDINGS = sql.read("surroundings")


class Catalog:
    """Collects the oids that are wanted, and fetches them all in one round trip."""

    def __init__(self, printer: Printer, witness: str) -> None:
        self.functions: dict[str, Function] = {}
        self.operators: dict[str, Operator] = {}
        self.types: dict[str, Type] = {}
        self.relations: dict[str, Relation] = {}
        self.collations: dict[str, Collation] = {}
        self._printer = printer
        self._witness = witness
        self._surroundings: Surroundings | None = None
        self._known: dict[type[Entry], dict[str, Any]] = {
            Function: self.functions,
            Operator: self.operators,
            Type: self.types,
            Relation: self.relations,
            Collation: self.collations,
        }
        self._wanted: dict[type[Entry], set[str]] = {}

    def want(self, kind: type[Entry], oids: Iterable[str]) -> None:
        needless = _DETERMINISTIC_COLLATIONS if kind is Collation else {NO_OID}
        for oid in oids:
            if oid not in needless and oid not in self._known[kind]:
                self._wanted.setdefault(kind, set()).add(oid)

    async def fetch(self) -> list[Entry]:
        """The entries wanted since the last call."""
        wanted, self._wanted = list(self._wanted.items()), {}
        queries = [_select(kind, oids) for kind, oids in wanted]
        if self._surroundings is None:
            queries.append(_SURROUNDINGS.replace(":witness", self._witness))
        if not queries:
            return []
        query = " UNION ALL ".join(
            f"SELECT {position}, pg_catalog.to_json(e)::pg_catalog.text FROM ({select}) e"
            for position, select in enumerate(queries)
        )
        entries = []
        for position, text in await self._printer.rows(query):
            index, fields = int(position or 0), json.loads(text or "")
            if index < len(wanted):
                entries.append(wanted[index][0](**fields))
            else:
                self._surroundings = Surroundings(**fields)
        if len(entries) != sum(len(oids) for _, oids in wanted):
            raise UnreadableError("it uses an object that was just created or dropped")
        for entry in entries:
            self._known[type(entry)][entry.oid] = entry
        return sorted(entries, key=lambda entry: int(entry.oid))

    async def surroundings(self) -> Surroundings:
        """The first fetch brings them along."""
        while self._surroundings is None:
            self._wanted = {}
            await self.fetch()
        return self._surroundings

    async def resolve(self, table: TableName) -> str | None:
        """The oid of the relation that has this name for the application."""
        values = {":name": literal(table.name), ":schema": literal(table.schema) if table.schema else "NULL"}
        rows = await self._printer.rows(re.sub(":name|:schema", lambda found: values[found[0]], _RESOLVE))
        return rows[0][0] if rows else None

    def is_deterministic(self, collation: str) -> bool:
        return collation in _DETERMINISTIC_COLLATIONS or self.collations[collation].deterministic

    def base_type(self, oid: str) -> Type:
        while self.types[oid].kind == "d":
            oid = self.types[oid].base
        return self.types[oid]

    def types_within(self, oids: Iterable[str]) -> Iterator[Type]:
        """These types and all that they are made of, as far as they have been fetched."""
        waiting = list(seen := set(oids))
        while waiting:
            if found := self.types.get(waiting.pop()):
                yield found
                waiting += (new := set(found.parts) - seen)
                seen |= new


def versions_query(relations: Iterable[Relation]) -> str:
    """Gives the sum of their `version`, as it is then."""
    return f"SELECT pg_catalog.sum(version) FROM ({_select(Relation, {each.oid for each in relations})}) AS r"


def _select(kind: type[Entry], oids: set[str]) -> str:
    listed = ",".join(str(int(oid)) for oid in sorted(oids))
    return _QUERIES[kind].replace(":oids", f"'{{{listed}}}'::pg_catalog.oid[]")
