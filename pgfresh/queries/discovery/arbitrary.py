"""Whether two correct runs of a statement may differ, so that the audit must not count a difference."""

from collections.abc import Sequence

from pgfresh.queries.discovery.catalog import Catalog
from pgfresh.queries.discovery.datatypes import FLOAT_TYPES
from pgfresh.queries.discovery.findings import Param
from pgfresh.queries.discovery.terms import Terms
from pgfresh.queries.discovery.tree import Node

_ANY_ORDER = frozenset(
    "count min max bool_and bool_or every bit_and bit_or bit_xor range_agg range_intersect_agg".split()
)
_ANY_ORDER_IF_EXACT = frozenset("sum avg stddev stddev_pop stddev_samp variance var_pop var_samp".split())
_ARRAY_SUBQUERY = "6"


def causes(query: Node, own: Sequence[Node], borrowed: Sequence[Node], catalog: Catalog) -> bool:
    """Whether anything makes it arbitrary, apart from the outermost LIMIT."""
    # Where 'a' equals 'A', either may stand for its group.
    loose_equality = any(not collation.deterministic for collation in catalog.collations.values()) or any(
        datatype.name == "citext" for datatype in catalog.types.values()
    )
    for node in (*own, *borrowed):
        if node.kind == "QUERY":
            if any(map(node.has, ("limitOffset", "hasDistinctOn", "hasWindowFuncs"))):
                return True
            if node is not query and node.has("limitCount"):
                return True
            if loose_equality and any(
                map(node.has, ("hasAggs", "groupClause", "distinctClause", "setOperations"))
            ):
                return True
        elif (node.kind == "AGGREF" and not _ignores_order(node, catalog)) or (
            node.kind == "SUBLINK" and node["subLinkType"] == _ARRAY_SUBQUERY
        ):
            return True
    # A function gives the first row of its query, whichever that is.
    return any(node.kind == "QUERY" and node.has("rtable") and not node.has("hasAggs") for node in borrowed)


def _ignores_order(aggregate: Node, catalog: Catalog) -> bool:
    function = catalog.functions[aggregate["aggfnoid"]]
    exact = function.name in _ANY_ORDER_IF_EXACT and function.result not in FLOAT_TYPES
    return function.built_in and (exact or function.name in _ANY_ORDER)


def outermost_limit(query: Node, terms: Terms) -> Param | int | None:
    value = terms.value(query.child("limitCount"), int) if query.has("limitCount") else None
    return value if isinstance(value, Param | int) else None
