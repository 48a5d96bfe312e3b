"""The catalog's objects by name, so that a change concerns only the statements that can meet it. No I/O."""

import json
import sys
from collections.abc import Collection
from typing import NamedTuple

from pgfresh.queries.discovery import sql

WITNESS = sql.read("witness")

Names = Collection[str] | None
"""Of schemas, roles, relations, types, functions and collations. `None` stands for every name."""


class Changes(dict[str, set[str]]):
    """For each name, the schemas in which such an object was created, altered or dropped."""

    def affect(self, names: Names) -> bool:
        if names is None or "" in self:  # `witness.sql` says what has an empty name or schema
            return bool(self)
        return any(not schema or schema in names for name in self.keys() & names for schema in self[name])


class Versions(NamedTuple):
    """The catalog at one moment. By default it is unknown, and differs from any other in every name."""

    digest: str = ""
    objects: frozenset[tuple[str, str, int]] = frozenset()

    @property
    def query(self) -> str:
        """Its answer is short while the catalog stays as it is."""
        return WITNESS.replace(":known", self.digest)

    def after(self, answer: str | None) -> "Versions":
        """The catalog when `query` gave this answer. `None` means that it failed."""
        if answer is None:
            return Versions()
        digest, _, listed = answer.partition(" ")
        if not listed:
            return self
        objects = ((sys.intern(schema), sys.intern(name), each) for schema, name, each in json.loads(listed))
        return Versions(str(int(digest)), frozenset(objects))

    def changes_since(self, earlier: "Versions") -> Changes:
        changes = Changes()
        for schema, name, _ in self.objects ^ earlier.objects if self.digest != earlier.digest else ():
            changes.setdefault(name, set()).add(schema)
        return changes
