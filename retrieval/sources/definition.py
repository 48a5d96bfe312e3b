"""A source, described as data."""

import json
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self, get_args

from db_triggers.errors import InputError
from db_triggers.names import TableName
from db_triggers.watches.watch import Value, Watch
from retrieval.ingest.document import MAX_ENTITY_TYPE, Format, check_name
from retrieval.schema import DEFAULT_ENTITY_TYPE

MAX_NAME = 63

Columns = str | Iterable[str]


@dataclass(frozen=True, kw_only=True)
class Definition:
    name: str
    table: TableName
    key: tuple[str, ...]
    """Empty until the table's primary key has been looked up."""
    title: str | None
    text: tuple[str, ...]
    attributes: tuple[str, ...]
    where: dict[str, tuple[str | None, ...]]
    format: Format | None
    entity_type: str

    @classmethod
    def parse(
        cls,
        table: str,
        *,
        name: str | None,
        key: Columns,
        title: str | None,
        text: Columns,
        attributes: Columns,
        where: Mapping[str, Value | Iterable[Value]] | None,
        text_format: Format | None,
        entity_type: str,
    ) -> Self:
        parsed = TableName.parse(table)
        name = parsed.name if name is None else name
        check_name("source's name", name, MAX_NAME)
        if "/" in name:
            raise InputError(f"A source's name cannot hold a slash, as {name!r} does. Give another name.")
        check_name("entity type", entity_type, MAX_ENTITY_TYPE)
        if text_format not in (None, *get_args(Format)):
            raise InputError(f"The format {text_format!r} is unknown; use markdown, text or html.")
        if title is not None and not isinstance(title, str):
            raise InputError(f"title takes the name of one column, not {title!r}.")
        if not (text := _columns("text", text)):
            raise InputError("A source needs text. Name the column that holds it.")
        return cls(
            name=name,
            table=parsed,
            key=_columns("key", key),
            title=title,
            text=text,
            attributes=_columns("attributes", attributes),
            where=dict(Watch(table, where=where).where),
            format=text_format,
            entity_type=entity_type,
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        fields: dict[str, Any]
        fields = {name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()}
        where = {column: tuple(values) for column, values in stored["where"].items()}
        fields |= {"table": TableName(*stored["table"]), "where": where}
        return cls(**fields)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def label(self) -> str:
        """What its entities have in `kb_entity.source`."""
        return f"table:{self.name}"

    @property
    def columns(self) -> list[str]:
        """All those whose change matters."""
        return sorted({*self.columns_besides_attributes, *self.attributes})

    @property
    def columns_besides_attributes(self) -> list[str]:
        """Those that decide whether a row has a document, and what its text is."""
        return sorted({*self.key, *filter(None, [self.title]), *self.text, *self.where})

    def command(self) -> str:
        """The one that adds it."""
        words = ["pgfresh", "source", "add", str(self.table), "--name", self.name]
        options = {
            "--key": ",".join(self.key),
            "--title": self.title,
            "--text": ",".join(self.text),
            "--attributes": ",".join(self.attributes),
            "--format": self.format,
            "--type": self.entity_type != DEFAULT_ENTITY_TYPE and self.entity_type,
        }
        words += [word for flag, value in options.items() if value for word in (flag, value)]
        for column, values in self.where.items():
            for value in values:
                words += ["--where", f"{column} IS NULL" if value is None else f"{column}={value}"]
        return shlex.join(words)


def _columns(option: str, given: Columns) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option} takes the name of a column or a list of them, not {given!r:.60}.")
    return tuple(dict.fromkeys(names))
