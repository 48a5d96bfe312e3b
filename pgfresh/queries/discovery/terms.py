"""Read a condition as terms of two sorts: a column is one of some values, or equals another column."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import UUID

from pgfresh.queries.discovery import nodes, tree
from pgfresh.queries.discovery.catalog import Catalog
from pgfresh.queries.discovery.datatypes import INTEGER_TYPES, TEXT_TYPES, UUID_TYPE
from pgfresh.queries.discovery.findings import Param, Value
from pgfresh.queries.discovery.tree import Node

# Only for these types are equal values sure to be the same value: 1.0 equals 1.00, and 'a ' the char 'a'.
KINDS: dict[str, type] = {
    **dict.fromkeys(INTEGER_TYPES, int),
    **dict.fromkeys(TEXT_TYPES, str),
    UUID_TYPE: UUID,
}
EQUALITIES = frozenset(
    "int2eq int4eq int8eq int24eq int28eq int42eq int48eq int82eq int84eq texteq uuid_eq".split()
)

Scope = Sequence[Node]
"""The queries around an expression, the innermost last."""


class Column(NamedTuple):
    source: Node
    """The range table entry: one occurrence of a table, a subquery, or the like."""
    number: str


class Pin(NamedTuple):
    kind: type
    values: tuple[Value, ...]


Pins = dict[Column, Pin]
Outputs = dict[str, Pin]
"""Pins by column number."""

_ANY_SUBLINK, _SUBLINK_OUTPUT = "2", "2"  # values of `subLinkType` and `paramkind`


@dataclass
class Facts:
    """What is true of every row that passes a condition."""

    pins: Pins = field(default_factory=dict)
    equal: list[tuple[Column, Column]] = field(default_factory=list)

    def include(self, other: "Facts") -> "Facts":
        for column, pin in other.pins.items():
            _narrow(self.pins, column, pin)
        self.equal += other.equal
        return self

    def implied(self) -> Pins:
        """The pins, carried across the equalities."""
        partners: dict[Column, list[Column]] = {}
        for left, right in self.equal:
            partners.setdefault(left, []).append(right)
            partners.setdefault(right, []).append(left)
        pins = dict(self.pins)
        waiting = list(pins)
        while waiting:
            column = waiting.pop()
            waiting += [other for other in partners.get(column, ()) if _narrow(pins, other, pins[column])]
        return pins


def _narrow(pins: Pins, column: Column, pin: Pin) -> bool:
    """Both pins on a column are true, so keep the one with fewer values. Returns whether it is new."""
    if narrower := column not in pins or len(pin.values) < len(pins[column].values):
        pins[column] = pin
    return narrower


class Terms:
    def __init__(self, catalog: Catalog, *, utf8: bool) -> None:
        self._catalog = catalog
        self._utf8 = utf8

    def facts(self, condition: Node, scope: Scope, outputs_of: Callable[[Scope], Outputs]) -> Facts:
        """`outputs_of` gives what is true of every row of a subquery."""
        if condition.kind == "BOOLEXPR":
            parts = [self.facts(part, scope, outputs_of) for part in condition.children("args")]
            return combine(condition["boolop"], parts)
        if sought := self.sought(condition, scope):
            outputs = outputs_of([*scope, condition.child("subselect")])
            return Facts({column: outputs[number] for number, column in sought.items() if number in outputs})
        if not self.is_equality(condition):
            return Facts()
        left, right = condition.children("args")
        if condition.kind == "SCALARARRAYOPEXPR":
            if found := self.column(left, scope):
                return _pinned(*found, list(self._elements(right, found[1])))
            return Facts()
        first, second = self.column(left, scope), self.column(right, scope)
        if first and second:
            return Facts(equal=[(first[0], second[0])])
        if found := first or second:
            return _pinned(*found, [self.value(right if first else left, found[1])])
        return Facts()

    def sought(self, condition: Node, scope: Scope) -> dict[str, Column]:
        """For `(a, b) IN (SELECT …)`, the column that each of the subquery's outputs must equal."""
        if not is_membership(condition):
            return {}
        test = condition.child("testexpr")
        is_row = test.kind == "BOOLEXPR" and test["boolop"] == "and"
        found = {}
        for comparison in filter(self.is_equality, test.children("args") if is_row else [test]):
            left, right = comparison.children("args")
            column, output = self.column(left, scope), self.uncast(right)
            is_output = output.kind == "PARAM" and output["paramkind"] == _SUBLINK_OUTPUT
            if column and is_output and self.kind(output["paramtype"]) is column[1]:
                found[output["paramid"]] = column[0]
        return found

    def is_equality(self, node: Node) -> bool:
        # `= ALL` is true of every row when its array is empty.
        if node.kind != "OPEXPR" and not (node.kind == "SCALARARRAYOPEXPR" and node.has("useOr")):
            return False
        function = self._catalog.functions.get(node["opfuncid"])
        exact = self._catalog.is_deterministic(node["inputcollid"])
        return function is not None and function.built_in and function.name in EQUALITIES and exact

    def column(self, node: Node, scope: Scope) -> tuple[Column, type] | None:
        """The column whose unchanged value the expression is, and its kind."""
        node = self.uncast(node)
        if node.kind != "VAR" or (depth := len(scope) - int(node["varlevelsup"])) < 1:
            return None
        kind = self.exact_kind(node["vartype"], node["varcollid"])
        if kind is None:
            return None
        source = source_of(scope[depth - 1], node["varno"])
        if stand_ins := {nodes.JOIN: "joinaliasvars", nodes.GROUP: "groupexprs"}.get(source["rtekind"]):
            original = source.items(stand_ins)[int(node["varattno"]) - 1]
            return self.column(original, scope[:depth]) if isinstance(original, Node) else None
        return Column(source, node["varattno"]), kind

    def value(self, node: Node, kind: type) -> Value | None:
        node = self.uncast(node)
        if (index := nodes.external_parameter(node)) is not None:
            # Not through a domain, whose input may cut the value to a length.
            return Param(index) if KINDS.get(node["paramtype"]) is kind else None
        if node.kind != "CONST" or self.kind(node["consttype"]) is not kind:
            return None
        datum = node.fields.get("constvalue")
        if not isinstance(datum, bytes):
            return None
        if kind is str:
            return tree.text_of(node, utf8=self._utf8)
        return UUID(bytes=datum) if kind is UUID else int.from_bytes(datum, "little", signed=True)

    def kind(self, oid: str) -> type | None:
        return KINDS.get(self._catalog.base_type(oid).oid)

    def exact_kind(self, oid: str, collation: str) -> type | None:
        return self.kind(oid) if self._catalog.is_deterministic(collation) else None

    def uncast(self, node: Node) -> Node:
        """Strip the casts that keep a value as it is, or else fail."""
        while self.keeps_value(node):
            node = node.children("args")[0] if node.kind == "FUNCEXPR" else node.child("arg")
        return node

    def keeps_value(self, node: Node) -> bool:
        if node.kind in ("RELABELTYPE", "COERCETODOMAIN"):
            return self.kind(node["resulttype"]) is not None
        if node.kind != "FUNCEXPR":
            return False
        function = self._catalog.functions[node["funcid"]]
        between_integers = INTEGER_TYPES.issuperset(function.arguments)
        return function.built_in and function.name in ("int2", "int4", "int8") and between_integers

    def _elements(self, array: Node, kind: type) -> Iterator[Value | None]:
        """None stands for elements that are not known."""
        while array.kind == "ARRAYCOERCEEXPR" and self.uncast(array.child("elemexpr")).kind == "CASETESTEXPR":
            array = array.child("arg")
        if array.kind == "ARRAYEXPR" and not array.has("multidims"):
            yield from (self.value(element, kind) for element in array.children("elements"))
        elif (index := nodes.external_parameter(array)) is not None:
            datatype = self._catalog.base_type(array["paramtype"])
            fits = datatype.is_array and KINDS.get(datatype.parts[0]) is kind
            yield Param(index, is_array=True) if fits else None
        else:
            yield None


def is_membership(node: Node) -> bool:
    """Whether it is `IN` or `ANY` over a subquery. `ALL` is true of every row when that is empty."""
    return node.kind == "SUBLINK" and node["subLinkType"] == _ANY_SUBLINK


def combine(operator: str, parts: list[Facts]) -> Facts:
    facts = Facts()
    if operator == "and":
        for part in parts:
            facts.include(part)
    elif operator == "or":
        branches = [part.implied() for part in parts]
        for column, pin in branches[0].items():
            if all(column in branch for branch in branches):
                values = (value for branch in branches for value in branch[column].values)
                facts.pins[column] = Pin(pin.kind, tuple(dict.fromkeys(values)))
    return facts


def source_of(query: Node, index: str) -> Node:
    source = query.items("rtable")[int(index) - 1]
    assert isinstance(source, Node)
    return source


def is_complete(values: list[Value | None]) -> bool:
    return bool(values) and None not in values


def _pinned(column: Column, kind: type, values: list[Value | None]) -> Facts:
    known = tuple(dict.fromkeys(value for value in values if value is not None))
    return Facts({column: Pin(kind, known)} if is_complete(values) else {})
