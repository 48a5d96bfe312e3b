"""The nodes that a pure statement may have, and the fields in which each names catalog objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pgfresh.queries.discovery.findings import Uncacheable, unfollowable
from pgfresh.queries.discovery.tree import Node

# The values of a range table entry's `rtekind`. GROUP is new in PostgreSQL 18.
RELATION, SUBQUERY, JOIN, FUNCTION, VALUES, CTE, GROUP = "0", "1", "2", "3", "5", "6", "9"
# The values of `jointype`.
INNER, LEFT, FULL, RIGHT = "0", "1", "2", "3"

FIRST_USER_OID = 16384

_SELECT = "1"
_NAME_TYPE = "19"
_TABLEOID = -6


@dataclass(frozen=True)
class Shape:
    """Field names, with spaces between them."""

    passes: str = ""
    """Types of values that exist already."""
    makes: str = ""
    """Types of new values, on which a domain's checks run."""
    functions: str = ""
    operators: str = ""
    collations: str = ""
    choices: Mapping[str, str] = field(default_factory=dict)
    """The allowed values of the fields that choose what the node does."""


_OPERATOR = Shape(makes="opresulttype", functions="opfuncid", operators="opno", collations="inputcollid")
_CAST = Shape(makes="resulttype")

SHAPES: Mapping[str, Shape] = {
    "QUERY": Shape(choices={"resultRelation": "0", "limitOption": "0 1 2"}),
    "RANGETBLENTRY": Shape(
        choices={"rtekind": " ".join((RELATION, SUBQUERY, JOIN, FUNCTION, VALUES, CTE, GROUP))}
    ),
    "RANGETBLFUNCTION": Shape(makes="funccoltypes"),
    "JOINEXPR": Shape(choices={"jointype": " ".join((INNER, LEFT, FULL, RIGHT))}),
    "SETOPERATIONSTMT": Shape(passes="colTypes", collations="colCollations", choices={"op": "1 2 3"}),
    "SORTGROUPCLAUSE": Shape(operators="eqop sortop"),
    "WINDOWCLAUSE": Shape(functions="startInRangeFunc endInRangeFunc"),
    "CTECYCLECLAUSE": Shape(passes="cycle_mark_type", operators="cycle_mark_neop"),
    "VAR": Shape(passes="vartype", collations="varcollid"),
    "CONST": Shape(makes="consttype"),
    "PARAM": Shape(makes="paramtype", choices={"paramkind": "0 2"}),
    "FUNCEXPR": Shape(makes="funcresulttype", functions="funcid"),
    "AGGREF": Shape(makes="aggtype", functions="aggfnoid"),
    "WINDOWFUNC": Shape(makes="wintype", functions="winfnoid"),
    "OPEXPR": _OPERATOR,
    "DISTINCTEXPR": _OPERATOR,
    "NULLIFEXPR": _OPERATOR,
    "SCALARARRAYOPEXPR": Shape(functions="opfuncid", operators="opno", collations="inputcollid"),
    "ROWCOMPAREEXPR": Shape(operators="opnos"),
    "BOOLEXPR": Shape(choices={"boolop": "and or not"}),
    "SUBLINK": Shape(choices={"subLinkType": "0 1 2 3 4 6"}),
    "RELABELTYPE": _CAST,
    "COERCEVIAIO": _CAST,
    "COERCETODOMAIN": _CAST,
    "ARRAYCOERCEEXPR": _CAST,
    "CONVERTROWTYPEEXPR": _CAST,
    "COLLATEEXPR": Shape(collations="collOid"),
    "FIELDSELECT": Shape(passes="resulttype"),
    "SUBSCRIPTINGREF": Shape(passes="refrestype"),
    "ARRAYEXPR": Shape(passes="array_typeid"),
    "ROWEXPR": Shape(passes="row_typeid"),
    "XMLEXPR": Shape(),
    "JSONRETURNING": Shape(makes="typid"),
    **dict.fromkeys(
        """
        ALIAS RTEPERMISSIONINFO FROMEXPR RANGETBLREF TARGETENTRY COMMONTABLEEXPR CTESEARCHCLAUSE
        GROUPINGSET GROUPINGFUNC CASEEXPR CASEWHEN CASETESTEXPR COALESCEEXPR MINMAXEXPR NULLTEST BOOLEANTEST
        NAMEDARGEXPR COERCETODOMAINVALUE SQLVALUEFUNCTION
        JSONFORMAT JSONVALUEEXPR JSONCONSTRUCTOREXPR JSONISPREDICATE JSONEXPR JSONBEHAVIOR
        """.split(),
        Shape(),
    ),
}


def refusal(node: Node) -> Uncacheable | None:
    """What is impure about the node itself, whatever the objects that it names."""
    if node.kind == "QUERY":
        if node["commandType"] != _SELECT or node.has("utilityStmt") or node.has("hasModifyingCTE"):
            return Uncacheable("it writes")
        if node.has("rowMarks") or node.has("hasForUpdate"):
            return Uncacheable("it locks rows")
    if node.kind == "TABLESAMPLECLAUSE":
        return Uncacheable("it uses TABLESAMPLE", harmless=int(node["tsmhandler"]) < FIRST_USER_OID)
    if node.kind == "SQLVALUEFUNCTION" and reads_clock(node):
        return unfollowable("it reads the clock")
    if node.kind == "VAR" and is_system_column(node):
        return unfollowable("it reads a system column, such as xmin or ctid")

    shape = SHAPES.get(node.kind)
    if shape is None:
        return Uncacheable(f"it uses SQL that is not known to be pure ({node.kind})")
    for name, allowed in shape.choices.items():
        if node[name] not in allowed.split():
            return Uncacheable(f"it uses SQL that is not known to be pure ({name} {node[name]})")
    return None


def reads_clock(keyword: Node) -> bool:
    """CURRENT_USER, CURRENT_SCHEMA and their kin give names. The other keywords give the date or time."""
    return keyword["type"] != _NAME_TYPE


def is_system_column(column: Node) -> bool:
    """These change with no change to the row: xmax with a row lock, for one."""
    return int(column["varattno"]) < 0 and int(column["varattno"]) != _TABLEOID


def external_parameter(node: Node) -> int | None:
    """Which parameter the node is, from 0. In a function's body, that is one of the function's arguments."""
    return int(node["paramid"]) - 1 if node.kind == "PARAM" and node["paramkind"] == "0" else None


def without_relabels(node: Node) -> Node:
    while node.kind == "RELABELTYPE":
        node = node.child("arg")
    return node


def is_relation(node: Node) -> bool:
    return node.kind == "RANGETBLENTRY" and node["rtekind"] == RELATION
