"""How far two correct runs of a statement may differ, so that the audit counts only other differences."""

from collections.abc import Iterator, Sequence

from pgfresh.queries.discovery import tree
from pgfresh.queries.discovery.catalog import Catalog
from pgfresh.queries.discovery.datatypes import FLOAT_TYPES
from pgfresh.queries.discovery.findings import Fixed, Param
from pgfresh.queries.discovery.terms import Terms
from pgfresh.queries.discovery.ties import Ties
from pgfresh.queries.discovery.tree import Node

_ANY_ORDER = frozenset(
    "count min max bool_and bool_or every bit_and bit_or bit_xor range_agg range_intersect_agg".split()
)
_ANY_ORDER_IF_EXACT = frozenset("sum avg stddev stddev_pop stddev_samp variance var_pop var_samp".split())
_SAME_FOR_TIES = frozenset("rank dense_rank percent_rank cume_dist".split())
_ARRAY_SUBQUERY = "6"
_FRAME_OF_ROWS = 0x4  # a bit of `frameOptions`


def what_is_fixed(
    query: Node, own: Sequence[Node], borrowed: Sequence[Node], catalog: Catalog, terms: Terms
) -> tuple[Fixed, Param | int | None]:
    """Also gives the outermost LIMIT, if a result that is shorter than that has fixed rows."""
    choices = _Choices(catalog, Ties(catalog, terms))
    # A function gives the first row of its query.
    if not all(choices.ties.is_total(node) for node in borrowed if node.kind == "QUERY"):
        return Fixed.NOTHING, None
    for node in (*own, *borrowed):
        if node.kind == "QUERY" and any(choices.within(node, is_outermost=node is query)):
            return Fixed.NOTHING, None
    if choices.ties.is_total(query):
        return Fixed.ORDER, None
    if not _is_cut(query):
        return Fixed.ROWS, None
    has_limit_alone = query.has("limitCount") and not query.has("limitOffset")
    limit = terms.value(query.child("limitCount"), int) if has_limit_alone else None
    return Fixed.COUNT, limit if isinstance(limit, Param | int) else None


def _is_cut(query: Node) -> bool:
    return query.has("limitCount") or query.has("limitOffset")


class _Choices:
    def __init__(self, catalog: Catalog, ties: Ties) -> None:
        self._catalog = catalog
        self.ties = ties
        # Where 'a' equals 'A', either may stand for its group.
        self._has_loose_equality = any(not each.deterministic for each in catalog.collations.values()) or any(
            datatype.name == "citext" for datatype in catalog.types.values()
        )

    def within(self, query: Node, *, is_outermost: bool) -> Iterator[bool]:
        """For each choice that one query makes, whether the server is free in it. Subqueries are apart."""
        if query.has("hasDistinctOn") or (_is_cut(query) and not is_outermost):
            yield not self.ties.is_total(query)
        if self._has_loose_equality:
            yield any(map(query.has, ("hasAggs", "groupClause", "distinctClause", "setOperations")))
        for node in tree.walk(list(query.fields.values()), skip=["QUERY"]):
            if node.kind == "AGGREF":
                yield not (self._ignores_order(node["aggfnoid"]) or self._is_sorted(node, query))
            elif node.kind == "WINDOWFUNC":
                yield not self._has_fixed_window(node, query)
            elif node.kind == "SUBLINK" and node["subLinkType"] == _ARRAY_SUBQUERY:
                yield not self.ties.is_total(node.child("subselect"))

    def _ignores_order(self, aggregate: str) -> bool:
        function = self._catalog.functions[aggregate]
        exact = function.name in _ANY_ORDER_IF_EXACT and function.result not in FLOAT_TYPES
        return function.built_in and (exact or function.name in _ANY_ORDER)

    def _is_sorted(self, aggregate: Node, query: Node) -> bool:
        arguments = aggregate.children("args")
        keys = self.ties.keys(aggregate.children("aggorder") + aggregate.children("aggdistinct"), arguments)
        passed = [each for each in arguments if not each.has("resjunk")]
        return aggregate["agglevelsup"] == "0" and bool(keys) and self.ties.decide(query, keys, passed)

    def _has_fixed_window(self, call: Node, query: Node) -> bool:
        function = self._catalog.functions[call["winfnoid"]]
        if function.built_in and function.name in _SAME_FOR_TIES:
            return True
        window = next(each for each in query.children("windowClause") if each["winref"] == call["winref"])
        # Only a frame that is counted in rows can end between two that tie.
        if self._ignores_order(function.oid) and not int(window["frameOptions"]) & _FRAME_OF_ROWS:
            return True
        clauses = window.children("partitionClause") + window.children("orderClause")
        return self.ties.decide_whole_rows(query, self.ties.keys(clauses, query.children("targetList")))
