"""Find which rows can matter at each occurrence of a table.

Two things travel through a query. Facts go up: what is true of every row that a part of it gives.
Needs go down: pins that a part's rows must meet to have any effect on the statement's result. The
needs that reach a table are its pins. A need on a column outside the part, in an outer query or a
lateral neighbour, says that the part's rows have no effect while that column has another value.
"""

from collections.abc import Iterator

from pgfresh.queries.discovery import nodes, tree
from pgfresh.queries.discovery.terms import Column, Facts, Outputs, Pins, Scope, Terms, source_of
from pgfresh.queries.discovery.tree import Item, Node

BARRIERS = ("limitCount", "limitOffset", "hasWindowFuncs", "hasDistinctOn")
"""Below these, a row that an outer filter drops can still change the rows that it keeps."""


def find_pins(query: Node, terms: Terms) -> dict[Node, Outputs]:
    """The pinned columns of each range table entry that is a table."""
    finder = _Finder(terms)
    for node in tree.walk(query):
        # A query that no need reaches, such as a CTE or one in a policy, is pinned by its own conditions.
        if node.kind == "QUERY" and node not in finder.visited:
            finder.visit_query([node], {}, {})
    return finder.found


def preserved_sides(join: Node) -> tuple[bool, bool]:
    """Whether the rows of the left and the right side are kept when they find no match."""
    return join["jointype"] in (nodes.LEFT, nodes.FULL), join["jointype"] in (nodes.RIGHT, nodes.FULL)


def tests_in(condition: Node) -> Iterator[Node]:
    """The operands of its ANDs and ORs. It makes no difference whether one of these is false or NULL.

    Under a NOT it does: a NULL in its subquery turns `x NOT IN (…)` from true to NULL, whatever x is.
    """
    if condition.kind == "BOOLEXPR" and condition["boolop"] != "not":
        for operand in condition.children("args"):
            yield from tests_in(operand)
    else:
        yield condition


def is_group_key(query: Node, entry: Node) -> bool:
    """A column that merely depends on a primary key can vary in its group, if the table has children."""
    keys = [clause["tleSortGroupRef"] for clause in query.children("groupClause")]
    return not keys or entry["ressortgroupref"] in keys


def keeps_kind(query: Node, number: str, kind: type, terms: Terms) -> bool:
    """An inner step of a set operation may compare a column as another type, or in another collation."""
    position = int(number) - 1
    return all(
        terms.exact_kind(step.oids("colTypes")[position], step.oids("colCollations")[position]) is kind
        for step in tree.walk(query.child("setOperations"))
        if step.kind == "SETOPERATIONSTMT"
    )


def about_own_rows(query: Node, pins: Pins) -> Pins:
    """An aggregate gives a row even when none passes WHERE, so its pins on outer columns end there."""
    sources = set(query.children("rtable"))
    return {column: pin for column, pin in pins.items() if column.source in sources}


class _Finder:
    def __init__(self, terms: Terms) -> None:
        self.found: dict[Node, Outputs] = {}
        self.visited: set[Node] = set()
        self._terms = terms
        self._facts: dict[Node, Facts] = {}

    def visit_query(self, scope: Scope, outside: Pins, outputs: Outputs) -> None:
        query = scope[-1]
        self.visited.add(query)
        if any(map(query.has, BARRIERS)):
            outputs = {}
        if query.has("setOperations"):
            # Whether a row is in a union, intersection or difference depends only on rows equal to it.
            outputs = {n: pin for n, pin in outputs.items() if keeps_kind(query, n, pin.kind, self._terms)}
            for branch in _branches(query):
                self.visit_query([*scope, branch.child("subquery")], outside, outputs)
            return

        needs = Facts(dict(outside))
        for entry, column, kind in self._plain_outputs(scope):
            if (pin := outputs.get(entry["resno"])) and pin.kind is kind and is_group_key(query, entry):
                needs.include(Facts({column: pin}))
        known = self._visit_part(query.child("jointree"), scope, needs.pins)
        known = needs.pins | about_own_rows(query, known)
        self._visit_subqueries(query.fields["targetList"], scope, known)
        self._visit_conditions(query.children("havingQual"), scope, known)

    def _visit_part(self, part: Node, scope: Scope, needs: Pins) -> Pins:
        """Visit a table, a join or a FROM list. Returns what is known of its rows that matter."""
        if part.kind == "RANGETBLREF":
            source = source_of(scope[-1], part["rtindex"])
            own = {column.number: pin for column, pin in needs.items() if column.source is source}
            if source["rtekind"] == nodes.RELATION:
                self.found[source] = own
            elif source["rtekind"] == nodes.SUBQUERY:
                self.visit_query([*scope, source.child("subquery")], needs, own)
            return needs

        sides = _sides(part)
        if_matched = Facts(dict(needs)).include(self._condition(part, scope))
        preserved = self._preserved(part, scope, needs)
        for side in sides:
            if_matched.include(self._holds(side, scope))
        # A preserved row matters with or without a match. Any other matters only through a match.
        matched = if_matched.implied()
        for side, kept in zip(sides, preserved, strict=True):
            self._visit_part(side, scope, needs if kept else matched)
        self._visit_conditions(part.children("quals"), scope, matched)
        return needs if any(preserved) else matched

    def _preserved(self, part: Node, scope: Scope, needs: Pins) -> list[bool]:
        """Unmatched rows have NULLs for the other side, so they do not matter if that side has a need."""
        if part.kind == "FROMEXPR":
            return [False] * len(_sides(part))
        needed = {column.source for column in needs}
        left, right = (not needed.isdisjoint(_sources(side, scope)) for side in _sides(part))
        keeps_left, keeps_right = preserved_sides(part)
        return [keeps_left and not right, keeps_right and not left]

    def _visit_conditions(self, conditions: list[Node], scope: Scope, known: Pins) -> None:
        for test in (test for condition in conditions for test in tests_in(condition)):
            if sought := self._terms.sought(test, scope):
                # Only a row of the subquery that equals the column can make the test true.
                outputs = {number: known[column] for number, column in sought.items() if column in known}
                self.visit_query([*scope, test.child("subselect")], known, outputs)
                self._visit_subqueries(test.child("testexpr"), scope, known)
            else:
                self._visit_subqueries(test, scope, known)

    def _visit_subqueries(self, expressions: Item, scope: Scope, known: Pins) -> None:
        # An aggregate may belong to an outer query, and then runs on rows that this one knows nothing of.
        for node in tree.walk(expressions, skip=("QUERY", "AGGREF")):
            if node.kind == "SUBLINK":
                self.visit_query([*scope, node.child("subselect")], known, {})

    def _condition(self, part: Node, scope: Scope) -> Facts:
        facts = Facts()
        for condition in part.children("quals"):
            facts.include(self._terms.facts(condition, scope, self._output_facts))
        return facts

    def _holds(self, part: Node, scope: Scope) -> Facts:
        """What is true of every row that a table, a join or a FROM list gives."""
        if part in self._facts:
            return self._facts[part]
        facts = Facts()
        if part.kind == "RANGETBLREF":
            source = source_of(scope[-1], part["rtindex"])
            if source["rtekind"] == nodes.SUBQUERY:
                outputs = self._output_facts([*scope, source.child("subquery")])
                facts.pins = {Column(source, number): pin for number, pin in outputs.items()}
        else:
            sides = _sides(part)
            keeps_left, keeps_right = preserved_sides(part) if part.kind == "JOINEXPR" else (False, False)
            if keeps_left != keeps_right:
                facts = self._holds(sides[0] if keeps_left else sides[1], scope)
            elif not keeps_left:
                facts = self._condition(part, scope)
                for side in sides:
                    facts.include(self._holds(side, scope))
        self._facts[part] = facts
        return facts

    def _output_facts(self, scope: Scope) -> Outputs:
        query = scope[-1]
        if query.has("setOperations") or query.has("groupingSets"):
            return {}
        pins = about_own_rows(query, self._holds(query.child("jointree"), scope).implied())
        return {
            entry["resno"]: pins[column] for entry, column, _ in self._plain_outputs(scope) if column in pins
        }

    def _plain_outputs(self, scope: Scope) -> Iterator[tuple[Node, Column, type]]:
        for entry in scope[-1].children("targetList"):
            if found := self._terms.column(entry.child("expr"), scope):
                yield entry, *found


def _sides(part: Node) -> list[Node]:
    return part.children("fromlist") if part.kind == "FROMEXPR" else [part.child("larg"), part.child("rarg")]


def _sources(part: Node, scope: Scope) -> list[Node]:
    if part.kind == "RANGETBLREF":
        return [source_of(scope[-1], part["rtindex"])]
    return [source for side in _sides(part) for source in _sources(side, scope)]


def _branches(query: Node) -> list[Node]:
    leaves = (node for node in tree.walk(query.child("setOperations")) if node.kind == "RANGETBLREF")
    return [source_of(query, leaf["rtindex"]) for leaf in leaves]
