"""Find text that reads the clock when it is turned into a date or time, such as 'now' or 'today'."""

import datetime
import enum
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from uuid import UUID

from pgfresh.queries.discovery import lexing, tree
from pgfresh.queries.discovery.catalog import Catalog
from pgfresh.queries.discovery.datatypes import RECORD, TEXT_TYPES, TIMETZ, holds_time
from pgfresh.queries.discovery.findings import Uncacheable, unfollowable
from pgfresh.queries.discovery.functions import parses_fields
from pgfresh.queries.discovery.nodes import external_parameter, without_relabels
from pgfresh.queries.discovery.tree import Node

_CLOCK_WORD = re.compile(r"(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])", re.IGNORECASE | re.ASCII)
# Arrays, ranges and composites drop these wherever they stand, so (n"o"w) says now.
_QUOTING = str.maketrans("", "", '"\\')
_NOT_TEXT = (type(None), int, float, Decimal, UUID, datetime.date, datetime.time, datetime.timedelta)
_MOST_VALUES = 1_000_000

_IN_A_LITERAL = unfollowable("it has a literal that may say now, today, tomorrow or yesterday")
_IN_A_VALUE = unfollowable(
    "it turns text into a date or time, and the text may say now or today",
    "Store the value as a date or time, or read it with to_date or to_timestamp.",
)
# Not harmless, as a field may be of a domain whose checks were not examined.
_IN_ANY_FIELD = Uncacheable(
    "it turns text into fields of unknown types, and the text may say now or today",
    "Give the record a named type.",
)
_IN_A_ZONE = unfollowable("it takes a time with time zone, whose offset can depend on today's date")


def mentions_clock(value: object) -> bool:
    """Whether a parameter's value may read the clock. One of an unknown class may."""
    waiting = [value]
    for _ in range(_MOST_VALUES):  # a list may contain itself
        if not waiting:
            return False
        value = waiting.pop()
        if isinstance(value, enum.Enum):
            waiting += (value.name, value.value)
        elif isinstance(value, _NOT_TEXT):
            continue
        elif isinstance(value, str):
            if _CLOCK_WORD.search(value.translate(_QUOTING)):
                return True
        elif isinstance(value, bytes | bytearray | memoryview):
            waiting.append(bytes(value).decode("latin-1"))
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif isinstance(value, Sequence | Set):
            waiting += value
        elif hasattr(value, "lower_inc") and hasattr(value, "lower") and hasattr(value, "upper"):
            waiting += (value.lower, value.upper)  # the range class of any driver
        else:
            return True
    return True


def literal_mentions_clock(sql: str) -> bool:
    """An escape or a continued line can spell any word, so it counts as a mention."""
    return "u&'" in sql.lower() or any(
        mentions_clock(text) or re.search(r"[\\\n\r]", text) for text in lexing.strings(sql)
    )


def examine(
    sql: str, own: Sequence[Node], borrowed: Sequence[Node], catalog: Catalog
) -> frozenset[int] | Uncacheable:
    """The parameters that may be read as a date or time, unless the clock can get in some other way.

    `own` are the nodes of the statement's tree, and `borrowed` those of the function bodies and domain
    checks that it runs. A literal in those was read once, when they were created.
    """
    if _parses_unknown_types([*own, *borrowed], catalog):
        return _IN_ANY_FIELD
    if any(mentions_clock(function.initial_state) for function in catalog.functions.values()):
        return _IN_A_LITERAL

    parameters: set[int] = set()
    timed = {oid for oid in catalog.types if holds_time(oid, catalog)}
    zoned = {oid for oid in timed if any(part.oid == TIMETZ for part in catalog.types_within([oid]))}
    has_time_literal = False
    for node in own:
        if node.kind == "CONST" and not node.has("constisnull"):
            has_time_literal |= node["consttype"] in timed
            if node["consttype"] in zoned:
                return _IN_A_ZONE
        elif (index := external_parameter(node)) is not None and node["paramtype"] in timed:
            parameters.add(index)
            if node["paramtype"] in zoned:
                return _IN_A_ZONE
    if has_time_literal and literal_mentions_clock(sql):
        return _IN_A_LITERAL

    for nodes in (own, borrowed):
        for source, target in conversions(nodes, catalog):
            if target not in timed:
                continue
            if target in zoned:
                return _IN_A_ZONE
            if source and nodes is own and (index := external_parameter(source)) is not None:
                parameters.add(index)
            elif not (source and _is_fixed_time(source)):
                return _IN_A_VALUE
    return frozenset(parameters)


def conversions(nodes: Sequence[Node], catalog: Catalog) -> Iterable[tuple[Node | None, str]]:
    """Each place where text is parsed as the statement runs: the text, if it is in sight, and the type."""
    arrays: dict[Node, Node] = {}  # the cast of each element, and the array
    for node in nodes:
        if node.kind == "ARRAYCOERCEEXPR":
            arrays[node.child("elemexpr")] = node.child("arg")
        elif node.kind == "COERCEVIAIO":
            yield without_relabels(arrays.get(node) or node.child("arg")), node["resulttype"]
        elif node.kind == "JSONEXPR":
            yield None, node.child("returning")["typid"]
        elif result := _parsed_type(node, catalog):
            yield None, result
        elif node.kind == "RANGETBLFUNCTION" and _parsed_type(node.child("funcexpr"), catalog):
            yield from ((None, oid) for oid in node.oids("funccoltypes"))


def _parsed_type(node: Node, catalog: Catalog) -> str | None:
    """The type of the record that the node fills from text, if it is such a call or operator."""
    if node.kind not in ("FUNCEXPR", "OPEXPR"):
        return None
    oid, result = ("funcid", "funcresulttype") if node.kind == "FUNCEXPR" else ("opfuncid", "opresulttype")
    function = catalog.functions.get(node[oid])
    return node[result] if function and parses_fields(function) else None


def _parses_unknown_types(nodes: Sequence[Node], catalog: Catalog) -> bool:
    """As in `populate_record(ROW(day), ...)`, or in an aggregate that has such a function as a step."""
    functions = catalog.functions
    steps = [functions[oid] for each in functions.values() for oid in each.steps if oid in functions]
    return any(map(parses_fields, steps)) or any(
        _parsed_type(node, catalog) == RECORD and len(node.children("args")) > 1 for node in nodes
    )


def _is_fixed_time(source: Node) -> bool:
    if source.kind != "CONST" or source["consttype"] not in TEXT_TYPES:
        return False
    text = tree.text_of(source, utf8=False)
    return source.has("constisnull") or (text is not None and not mentions_clock(text))
