"""Read the text in which Postgres prints a query tree, such as `{VAR :varno 1 :varattno 2}`."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from pgfresh.queries.discovery.findings import UnreadableError

MAX_CHARACTERS = 4_000_000
MAX_DEPTH = 250

_TOKEN = re.compile(
    r"(?P<datum>\d+\s\[\s(?:-?\d+\s)*+\])|[(){}]|(?:\\.|[^ \n\t(){}\\])+|\\",
    re.DOTALL | re.ASCII,
)
_LINE_BYTES = 78
_NAMES_IN_14 = {
    "RTE": "RANGETBLENTRY",
    "ARRAY": "ARRAYEXPR",
    "CASE": "CASEEXPR",
    "WHEN": "CASEWHEN",
    "COALESCE": "COALESCEEXPR",
    "COLLATE": "COLLATEEXPR",
    "MINMAX": "MINMAXEXPR",
    "ROW": "ROWEXPR",
    "ROWCOMPARE": "ROWCOMPAREEXPR",
}
_MALFORMED = "its tree could not be read"


@dataclass(eq=False, slots=True)
class Node:
    """Indexing gives a field that is one word. A missing or misshapen field raises `UnreadableError`."""

    kind: str
    fields: dict[str, "Item"] = field(default_factory=dict)

    def __getitem__(self, name: str) -> str:
        value = self.fields.get(name)
        if not isinstance(value, str):
            raise self._unexpected(name)
        return value

    def has(self, name: str) -> bool:
        """Whether a field is neither empty nor false."""
        if name not in self.fields:
            raise self._unexpected(name)
        return self.fields[name] not in (None, "false")

    def child(self, name: str) -> "Node":
        value = self.fields.get(name)
        if not isinstance(value, Node):
            raise self._unexpected(name)
        return value

    def items(self, name: str) -> list["Item"]:
        value = self.fields[name] if self.has(name) else []
        return value if isinstance(value, list) else [value]

    def children(self, name: str) -> list["Node"]:
        nodes = [item for item in self.items(name) if isinstance(item, Node)]
        if len(nodes) != len(self.items(name)):
            raise self._unexpected(name)
        return nodes

    def oids(self, name: str) -> list[str]:
        """One oid, or a list of them, which is printed as `(o 23 25)`."""
        return [item for item in self.items(name) if isinstance(item, str) and item != "o"]

    def _unexpected(self, name: str) -> UnreadableError:
        return UnreadableError(f"its tree has an unexpected {name} in {self.kind}")


Item = Node | list["Item"] | str | bytes | None


def parse(text: str) -> Item:
    if len(text) > MAX_CHARACTERS:
        raise UnreadableError("it is too large to examine")
    if "\\" in text and any(_may_be_cut(line) for line in text.split("\n")):
        raise UnreadableError("it has a long name made of punctuation")

    top: list[Item] = []
    opened: list[Node | list[Item]] = [top]
    name: str | None = None  # of the field whose value comes next
    tokens = _TOKEN.finditer(text)
    for match in tokens:
        token, parent = match[0], opened[-1]
        if token in (")", "}"):
            if name or parent is top or isinstance(parent, Node) != (token == "}"):
                raise UnreadableError(_MALFORMED)
            opened.pop()
            continue
        if isinstance(parent, list):
            parent.append(item := _item(match, tokens))
        elif name:
            parent.fields[name] = item = _item(match, tokens)
            name = None
        elif token[0] == ":" and token[1:] not in parent.fields:
            name = token[1:]
            continue
        else:
            raise UnreadableError(_MALFORMED)
        if isinstance(item, Node | list):
            opened.append(item)
            if len(opened) > MAX_DEPTH:
                raise UnreadableError("it is nested too deeply to examine")
    if len(opened) != 1 or len(top) != 1:
        raise UnreadableError(_MALFORMED)
    return top[0]


def _may_be_cut(line: str) -> bool:
    """Postgres wraps a line that has no space at any byte, even between a backslash and what it escapes."""
    return "\\" in line and " " not in line and len(line.encode(errors="replace")) >= _LINE_BYTES


def _item(match: re.Match[str], following: Iterator[re.Match[str]]) -> Item:
    token = match[0]
    if token == "{":
        kind = next(following, match)[0]
        return Node(_NAMES_IN_14.get(kind, kind))
    if token == "(":
        return []
    if match.lastgroup == "datum":
        length, _, *octets, _ = token.split()
        # A value that is passed by value is printed at full word size, whatever its length.
        return bytes(int(octet) & 0xFF for octet in octets[: int(length)])
    return None if token == "<>" else token


def walk(item: Item, skip: Container[str] = ()) -> Iterator[Node]:
    """Every node, each before the nodes within it. The kinds in `skip` are left out with their contents."""
    waiting = [item]
    while waiting:
        item = waiting.pop()
        if isinstance(item, Node) and item.kind not in skip:
            yield item
            waiting += reversed(item.fields.values())
        elif isinstance(item, list):
            waiting += reversed(item)


def text_of(constant: Node, *, utf8: bool) -> str | None:
    """What a constant of type text or varchar says, if that is certain."""
    datum = constant.fields.get("constvalue")
    if not isinstance(datum, bytes) or int.from_bytes(datum[:4], "little") != len(datum) << 2:
        return None
    try:
        return datum[4:].decode("utf-8" if utf8 else "ascii")
    except UnicodeDecodeError:
        return None
