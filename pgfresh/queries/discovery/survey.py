"""Visit a statement's tree and everything that it calls, and collect what stands against caching it."""

from collections.abc import Iterable, Mapping, Sequence

from db_triggers.names import TableName
from pgfresh.queries.discovery import datatypes, functions, nodes, tree
from pgfresh.queries.discovery.catalog import NO_OID, Catalog, Collation, Function, Operator, Relation, Type
from pgfresh.queries.discovery.channel import Printer
from pgfresh.queries.discovery.findings import Uncacheable, UnreadableError
from pgfresh.queries.discovery.tree import Item, Node

MAX_NODES = 100_000
_CURRENT_SETTING = ("2077", "3294")


class Survey:
    """It goes on after a refusal, since a later one may show that the statement has side effects too."""

    def __init__(
        self, printer: Printer, catalog: Catalog, declared: Mapping[str, Sequence[TableName]]
    ) -> None:
        self.catalog = catalog
        self.own: list[Node] = []
        """The nodes of the statement's tree."""
        self.borrowed: list[Node] = []
        """The nodes of the function bodies, default arguments and domain checks that it runs."""
        self.declared_relations: list[str] = []
        self.settings: set[str] = set()
        self.uses_unknown_names = False
        """Whether it may use functions, types or roles that are in no tree."""
        self.refusals: list[Uncacheable] = []
        self._printer = printer
        self._declared = {TableName.parse(name): tables for name, tables in declared.items()}
        self._made_types: set[str] = set()
        self._checked_types: set[str] = set()
        self._unexpanded: list[str] = []
        self._expanded: set[str] = set()

    async def run(self, query: Node) -> None:
        self._visit(query, self.own)
        while entries := await self.catalog.fetch():
            for entry in entries:
                if isinstance(entry, Function | Type | Relation) and entry.temporary:
                    # Not harmless, as nothing would tell us if the session replaced it.
                    self._refuse(Uncacheable(f"it uses {entry.name}, which is temporary"))
                if isinstance(entry, Function):
                    await self.follow_function(entry)
                elif isinstance(entry, Operator):
                    self.catalog.want(Function, [entry.function, *entry.supports])
                elif isinstance(entry, Type):
                    self._follow_type(entry)
                elif isinstance(entry, Relation):
                    self._refuse(relation_refusal(entry))
            while self.follow_domain_checks() or await self.expand_relations():
                pass
        self._refuse_other_contexts()
        for datatype in self.catalog.types.values():
            if datatype.row_of and datatype.row_of not in self.catalog.relations:
                reason = f"it uses the row type of {datatype.name}, a table that it does not read"
                self._refuse(Uncacheable(reason, harmless=True))

    def _refuse_other_contexts(self) -> None:
        """We saw the policies of this session's role, but a SECURITY DEFINER function gets its owner's."""
        for function in self.catalog.functions.values():
            if function.body and function.changes_context and self._expanded:
                reason = (
                    f"it calls {function}(), which may read a view or policy with other rights or settings"
                )
                self._refuse(Uncacheable(reason))

    def _refuse(self, refusal: Uncacheable | None) -> None:
        if refusal:
            self.refusals.append(refusal)

    def _visit(self, item: Item, into: list[Node]) -> list[Node]:
        found = list(tree.walk(item))
        into += found
        if len(self.own) + len(self.borrowed) > MAX_NODES:
            raise UnreadableError("it is too large to examine")
        for node in found:
            self._refuse(nodes.refusal(node))
            if shape := nodes.SHAPES.get(node.kind):
                self._made_types.update(made := _oids(node, shape.makes))
                self.catalog.want(Type, made + _oids(node, shape.passes))
                self.catalog.want(Function, _oids(node, shape.functions))
                self.catalog.want(Collation, _oids(node, shape.collations))
                self.catalog.want(Operator, _operators_to_follow(node, shape))
            if node.kind == "FUNCEXPR" and node["funcid"] in _CURRENT_SETTING:
                self.note_setting(node.children("args")[0])
            elif node.fields.get("opfuncid") in _CURRENT_SETTING:
                self.note_setting(node)
        self.catalog.want(Relation, relations_in(found))
        return found

    def note_setting(self, argument: Node) -> None:
        argument = nodes.without_relabels(argument)
        name = tree.text_of(argument, utf8=False) if argument.kind == "CONST" else None
        if name is None:
            reason = "it reads a setting whose name is not a constant"
            self._refuse(Uncacheable(reason, "Write the setting's name as a literal.", harmless=True))
        elif functions.is_session_setting(name.lower()):
            self.settings.add(name.lower())
        else:
            self._refuse(Uncacheable("it reads one of the server's own settings", harmless=True))

    def _follow_type(self, datatype: Type) -> None:
        if not datatypes.is_pure(datatype):
            reason = f"it uses the type {datatype.name}, whose text depends on the catalog"
            self._refuse(Uncacheable(reason, harmless=True))
        self.catalog.want(Type, datatype.parts)
        self.catalog.want(Function, datatype.functions)

    def follow_domain_checks(self) -> bool:
        """Returns whether there were new ones. Reading a domain's column runs no check."""
        made = self.catalog.types_within(self._made_types)
        new = [datatype for datatype in made if datatype.checks and datatype.oid not in self._checked_types]
        for datatype in new:
            self._checked_types.add(datatype.oid)
            self._visit([tree.parse(check) for check in datatype.checks], self.borrowed)
        return bool(new)

    async def follow_function(self, function: Function) -> None:
        if function.built_in:
            self._refuse(functions.built_in_refusal(function))
            self.uses_unknown_names |= function.name == "pg_has_role"
            return
        if function.defaults:
            self._visit(tree.parse(function.defaults), self.borrowed)
        tables = self._declared_tables(function)
        if function.kind == "a" and tables is None:
            self.catalog.want(Function, function.steps)
            self.catalog.want(Type, function.state_types)
            self._made_types.update(function.state_types)
        elif function.body:
            self.follow_body(function)
        elif functions.is_pure_in_extension(function):
            self.settings.update(functions.operator_settings(function))
        elif tables is None:
            self._refuse(opaque_function(function))
        if tables is not None:
            await self.follow_declaration(function, tables)

    def _declared_tables(self, function: Function) -> Sequence[TableName] | None:
        names = (TableName(function.schema, function.name), TableName(None, function.name))
        found = [self._declared[name] for name in names if name in self._declared]
        return [table for tables in found for table in tables] if found else None

    def follow_body(self, function: Function) -> None:
        found = self._visit(tree.parse(function.body or ""), self.borrowed)
        self._unexpanded += relations_in(found)

    async def follow_declaration(self, function: Function, tables: Sequence[TableName]) -> None:
        self.settings.update(functions.settings_in_source(function))
        self.uses_unknown_names |= not function.body
        for table in tables:
            if oid := await self.catalog.resolve(table):
                self.declared_relations.append(oid)
                self.catalog.want(Relation, [oid])
                self._unexpanded.append(oid)
            else:
                reason = (
                    f"it calls {function}(), which is declared to read {table}, and there is no such table"
                )
                self._refuse(Uncacheable(reason, "Correct the declaration.", harmless=True))

    async def expand_relations(self) -> bool:
        """Apply the views and policies of the relations that functions read. Returns whether any were due."""
        due = [oid for oid in self._unexpanded if oid in self.catalog.relations]
        self._unexpanded = [oid for oid in self._unexpanded if oid not in self.catalog.relations]
        for oid in due:
            relation = self.catalog.relations[oid]
            if relation.kind != "v" and not relation.row_security:
                continue
            if not relation.reachable:
                reason = (
                    f"it calls a function that reads {relation.table}, in a schema that the role may not use"
                )
                self._refuse(Uncacheable(reason))
            elif oid not in self._expanded:
                self._expanded.add(oid)
                query = await self._printer.rewritten(f"SELECT FROM {relation.table.sql}")
                self._visit(query, self.borrowed)
        return bool(due)


def relations_in(found: Iterable[Node]) -> list[str]:
    """Before PostgreSQL 16 an expanded view is named inside its subquery, and since then beside it."""
    return [
        node["relid"]
        for node in found
        if node.kind == "RANGETBLENTRY" and node.fields.get("relid", NO_OID) != NO_OID
    ]


def relation_refusal(relation: Relation) -> Uncacheable | None:
    if relation.built_in:
        return Uncacheable(f"it reads the system catalog {relation.table}", harmless=True)
    if relation.kind == "f":
        return Uncacheable(f"it reads the foreign table {relation.table}")
    if relation.has_unwatchable_child:
        return Uncacheable(f"it reads {relation.table}, which has a foreign or temporary partition or child")
    if relation.kind not in ("r", "p", "m", "v"):
        return Uncacheable(f"it reads {relation.table}, which is not a table or view", harmless=True)
    return None


def opaque_function(function: Function) -> Uncacheable | None:
    """Even an IMMUTABLE function can read a table or change a setting."""
    return Uncacheable(
        f"it calls {function}(), whose body cannot be examined",
        "If it is pure, declare it with the tables that it reads, or give it a BEGIN ATOMIC or RETURN body.",
    )


def _oids(node: Node, names: str) -> list[str]:
    return [oid for name in names.split() for oid in node.oids(name)]


def _operators_to_follow(node: Node, shape: nodes.Shape) -> list[str]:
    """A user's operators, and any whose node does not name the function, as those from the rewriter."""
    unnamed = node.fields.get("opfuncid") == NO_OID
    return [oid for oid in _oids(node, shape.operators) if unnamed or int(oid) >= nodes.FIRST_USER_OID]
