"""Whether rows that tie in a sort order are alike, so that it cannot matter which of them comes first.

It starts from the columns that the sort keys name, and adds each column that those decide: through an
equality, or through a unique key. What it cannot show counts as "they may differ".
"""

from collections.abc import Iterable, Iterator, Sequence

from pgfresh.queries.discovery import nodes
from pgfresh.queries.discovery.catalog import Catalog
from pgfresh.queries.discovery.terms import Column, Terms, source_of
from pgfresh.queries.discovery.tree import Item, Node

_WHOLE_ROW = "0"
# Stands for the value of an aggregate or a window function, which no column of one row decides.
_COMPUTED = Column(Node("COMPUTED"), _WHOLE_ROW)


class Ties:
    def __init__(self, catalog: Catalog, terms: Terms) -> None:
        self._catalog = catalog
        self._terms = terms
        self._has_loose_text = any(not collation.deterministic for collation in catalog.collations.values())
        self._answers: dict[tuple[Node, frozenset[Node]], bool] = {}

    def is_total(self, query: Node) -> bool:
        """Whether its ORDER BY leaves only one way to list its rows."""
        outputs = query.children("targetList")
        return self._decide_outputs(query, frozenset(self.keys(query.children("sortClause"), outputs)))

    def keys(self, clauses: Sequence[Node], entries: Sequence[Node]) -> list[Node]:
        """The entries that the clauses sort by, less those in which unlike values can tie, as in citext."""
        exact = {each["tleSortGroupRef"] for each in clauses if int(each["eqop"]) < nodes.FIRST_USER_OID}
        return [entry for entry in entries if entry["ressortgroupref"] in exact and self._is_exact(entry)]

    def decide(self, query: Node, keys: Sequence[Node], entries: Iterable[Node]) -> bool:
        """Whether rows of the query's FROM that agree in the entries `keys` agree in `entries` too."""
        known = self._known(query, keys)
        return all(entry in keys or _are_known(_columns(entry, query), known) for entry in entries)

    def decide_whole_rows(self, query: Node, keys: Sequence[Node]) -> bool:
        if query.has("groupClause"):
            return self._decide_groups(query, keys)
        sources = _sources(query.child("jointree"), query)
        return _are_known([Column(source, _WHOLE_ROW) for source in sources], self._known(query, keys))

    def _is_exact(self, entry: Node) -> bool:
        value = entry.child("expr")
        is_plain = value.kind == "VAR" and self._catalog.is_deterministic(value["varcollid"])
        return is_plain or not self._has_loose_text

    def _decide_groups(self, query: Node, keys: Sequence[Node]) -> bool:
        grouped = {clause["tleSortGroupRef"] for clause in query.children("groupClause")}
        entries = [entry for entry in query.children("targetList") if entry["ressortgroupref"] in grouped]
        return not query.has("groupingSets") and self.decide(query, keys, entries)

    def _decide_outputs(self, query: Node, keys: frozenset[Node]) -> bool:
        if (query, keys) not in self._answers:
            outputs = [entry for entry in query.children("targetList") if not entry.has("resjunk")]
            if any(map(query.has, ("setOperations", "groupingSets", "hasTargetSRFs"))):
                answer = keys.issuperset(outputs)
            elif query.has("groupClause"):
                answer = self._decide_groups(query, [*keys]) or self.decide(query, [*keys], outputs)
            else:  # aggregates with no groups make one row
                answer = query.has("hasAggs") or self.decide(query, [*keys], outputs)
            self._answers[query, keys] = answer
        return self._answers[query, keys]

    def _known(self, query: Node, keys: Iterable[Node]) -> set[Column]:
        """The columns in which rows agree, if they agree in these entries."""
        known = {column for key in keys if (column := self._column(key.child("expr"), query))}
        joins = query.child("jointree")
        rules, sources = list(self._rules(joins, query)), _sources(joins, query)
        while True:
            found = {column for needed, column in rules if _are_known(needed, known)}
            found |= {Column(source, _WHOLE_ROW) for source in sources if self._is_one_row(source, known)}
            if found <= known:
                return known
            known |= found

    def _is_one_row(self, source: Node, known: set[Column]) -> bool:
        numbers = {column.number for column in known if column.source is source}
        if source["rtekind"] == nodes.SUBQUERY and not source.has("lateral"):
            inner = source.child("subquery")
            keys = [each for each in inner.children("targetList") if each["resno"] in numbers]
            return bool(keys) and self._decide_outputs(inner, frozenset(keys))
        relation = self._catalog.relations.get(source["relid"]) if nodes.is_relation(source) else None
        return relation is not None and any(map(numbers.issuperset, relation.keys.values()))

    def _rules(self, join: Node, query: Node) -> Iterator[tuple[set[Column], Column]]:
        """Each is some columns, and another that they decide."""
        if join.kind == "RANGETBLREF":
            return
        for part in _parts(join):
            yield from self._rules(part, query)
        kind = nodes.INNER if join.kind == "FROMEXPR" else join["jointype"]
        if not join.has("quals") or kind not in (nodes.INNER, nodes.LEFT, nodes.RIGHT):
            return
        condition, is_where = join.child("quals"), join is query.child("jointree")
        for one, other in self._equalities(condition):
            column, partner = self._column(one, query), self._column(other, query)
            # A column that ON compares with a constant can still be null, by an outer join further up.
            if column is None or not (partner or is_where):
                continue
            if kind == nodes.INNER:
                yield _columns(other, query), column
                continue
            # Whether a row finds a partner depends on all that the condition reads of it.
            nullable = _sources(join.child("rarg" if kind == nodes.LEFT else "larg"), query)
            if partner and column.source in nullable and partner.source not in nullable:
                yield {each for each in _columns(condition, query) if each.source not in nullable}, column

    def _equalities(self, condition: Node) -> Iterator[tuple[Node, Node]]:
        if condition.kind == "BOOLEXPR" and condition["boolop"] == "and":
            for term in condition.children("args"):
                yield from self._equalities(term)
        elif condition.kind == "OPEXPR" and self._terms.is_equality(condition):
            left, right = condition.children("args")
            yield from ((left, right), (right, left))

    def _column(self, value: Node, query: Node) -> Column | None:
        """The column of one of the query's own sources whose unchanged value this is."""
        value = self._terms.uncast(value)
        if value.kind != "VAR" or value["varlevelsup"] != "0":
            return None
        original = _stands_for(value, query)
        if isinstance(original, Node):
            return self._column(original, query)
        return Column(source_of(query, value["varno"]), value["varattno"])


def _are_known(columns: Iterable[Column], known: set[Column]) -> bool:
    return all(each in known or Column(each.source, _WHOLE_ROW) in known for each in columns)


def _stands_for(column: Node, query: Node) -> Item:
    """What a column of a join, or of the groups, is made of."""
    source = source_of(query, column["varno"])
    originals = {nodes.JOIN: "joinaliasvars", nodes.GROUP: "groupexprs"}.get(source["rtekind"])
    number = int(column["varattno"])
    return source.items(originals)[number - 1] if originals and number > 0 else None


def _columns(item: Item, query: Node, depth: int = 0) -> set[Column]:
    """Those of the query that an expression reads. `depth` counts the subqueries around the expression."""
    if isinstance(item, list):
        return {column for part in item for column in _columns(part, query, depth)}
    if not isinstance(item, Node):
        return set()
    if item.kind == "VAR":
        if int(item["varlevelsup"]) != depth:
            return set()
        original = _stands_for(item, query)
        own = Column(source_of(query, item["varno"]), item["varattno"])
        return _columns(original, query) if original else {own}
    is_computed = item.kind in ("AGGREF", "GROUPINGFUNC", "WINDOWFUNC")
    if is_computed and item.fields.get("agglevelsup", "0") == str(depth):
        return {_COMPUTED}
    return _columns(list(item.fields.values()), query, depth + (item.kind == "QUERY"))


def _parts(join: Node) -> list[Node]:
    return join.children("fromlist") if join.kind == "FROMEXPR" else [join.child("larg"), join.child("rarg")]


def _sources(join: Node, query: Node) -> list[Node]:
    if join.kind == "RANGETBLREF":
        return [source_of(query, join["rtindex"])]
    return [source for part in _parts(join) for source in _sources(part, query)]
