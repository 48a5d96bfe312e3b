"""Put together the findings on one statement."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from db_triggers.names import TableName
from pgfresh.core.refusals import RefusedError
from pgfresh.queries.discovery import arbitrary, clock, functions, lexing, nodes
from pgfresh.queries.discovery.catalog import Catalog, Function, Relation, Surroundings, Type
from pgfresh.queries.discovery.channel import SILENT_LEVELS, Channel, Printer
from pgfresh.queries.discovery.findings import Fixed, Occurrence, Reads, Uncacheable
from pgfresh.queries.discovery.pins import find_pins
from pgfresh.queries.discovery.survey import Survey, relations_in
from pgfresh.queries.discovery.terms import Pin, Terms
from pgfresh.queries.discovery.tree import Node
from pgfresh.queries.discovery.versions import Names, Versions

SERVER_VERSIONS = range(14, 20)
"""The major versions whose trees are known. A later one may give an old node a new meaning."""
MAX_STATEMENT = 100_000
"""Characters. A tree is ten to a hundred times as long as its statement."""

_SCHEMA_IN_A_PATH = re.compile(r'"(?:[^"]|"")*"|[^,\s]+')


class Discovery(NamedTuple):
    finding: Reads | Uncacheable
    relations: Sequence[Relation]
    names: Names
    """The finding holds until an object with one of these names is created, altered or dropped."""
    versions: Versions
    """The catalog, as the session saw it."""
    logged: int
    """About how many bytes went to the server's log."""


async def discover(
    channel: Channel,
    sql: str,
    types: Sequence[int],
    declared: Mapping[str, Sequence[TableName]],
    known: Versions,
    *,
    folded: bool = False,
) -> Discovery:
    """Judge a statement whose placeholders are $1, $2 and so on. The channel's errors pass through.

    Args:
        declared: The functions that the user vouches for, as "name" or "schema.name", and their tables.
        known: The catalog is not listed again if it is still like this.
        folded: The finding is to hold for any length of the statement's IN lists, and any width of integer.
    """
    if len(sql) > MAX_STATEMENT:
        return Discovery(Uncacheable("it is too large to examine"), (), (), known, 0)
    printer = Printer(channel)
    catalog = Catalog(printer, known.query)
    survey = Survey(printer, catalog, declared)
    try:
        await survey.run(query := await printer.rewritten(sql, types))
        finding = _judge(sql, query, survey, utf8=(await catalog.surroundings()).utf8)
    except RefusedError as error:
        finding = Uncacheable(error.refusal.reason)
    except RecursionError:  # depth is limited, but the caller's own stack may be nearly full
        finding = Uncacheable("it is nested too deeply to examine")
    around = await catalog.surroundings()
    if around.version // 10_000 not in SERVER_VERSIONS:
        finding = Uncacheable(f"it runs on a PostgreSQL later than {SERVER_VERSIONS[-1]}")
    elif not around.little_endian:
        finding = Uncacheable("it runs on a big-endian server")
    elif folded and may_use_mixed_equality(around, catalog):
        finding = Uncacheable(
            "it has an IN list, which may be compared by an = or <> of your own between two types",
            "Pass the list as one array, to = ANY.",
        )
    return Discovery(
        finding,
        list(catalog.relations.values()),
        None if survey.uses_unknown_names else names_at_stake(sql, around, catalog),
        known.after(around.witnessed),
        0 if around.log_level in SILENT_LEVELS else printer.printed,
    )


def may_use_mixed_equality(around: Surroundings, catalog: Catalog) -> bool:
    """A list of one value, or of wider integers, could get such an operator in place of the one we saw."""
    return any(
        all(int(oid) < nodes.FIRST_USER_OID or oid in catalog.types for oid in operands)
        for operands in around.mixed_equalities
    )


def names_at_stake(sql: str, around: Surroundings, catalog: Catalog) -> Names:
    """Those of all that it uses, and all by which a new object could take the place of one of them."""
    names = {"pg_catalog", *around.roles, *lexing.names_in(sql)}
    names.update(map(lexing.identifier, _SCHEMA_IN_A_PATH.findall(around.search_path)))
    owned: list[Function | Relation] = [*catalog.functions.values(), *catalog.relations.values()]
    used: list[Function | Relation | Type] = [*owned, *catalog.types.values()]
    # A view is read with its owner's rights, and a SECURITY DEFINER function runs with its owner's.
    names.update(each.owner for each in owned if not each.built_in)
    names.update(name for each in used for name in (each.schema, each.name))
    return tuple(map(sys.intern, names))


def _judge(sql: str, query: Node, survey: Survey, *, utf8: bool) -> Reads | Uncacheable:
    catalog = survey.catalog
    verdict, settings = _gravest(survey.refusals), frozenset(survey.settings)
    if verdict and not verdict.repeatable:
        return verdict
    as_times = clock.examine(sql, survey.own, survey.borrowed, catalog)
    if isinstance(as_times, Uncacheable):
        return replace(verdict if verdict and as_times.repeatable else as_times, settings=settings)
    if verdict:
        return replace(verdict, settings=settings)

    terms = Terms(catalog, utf8=utf8)
    approximate = any(map(functions.is_approximate, catalog.functions.values()))
    pins = {} if approximate else find_pins(query, terms)
    # What a function reads is not pinned, as its parameters are not the statement's.
    found = [
        *((node["relid"], pins.get(node, {})) for node in survey.own if nodes.is_relation(node)),
        *((oid, {}) for oid in dict.fromkeys(relations_in(survey.borrowed) + survey.declared_relations)),
    ]
    fixed, limit = arbitrary.what_is_fixed(query, survey.own, survey.borrowed, catalog, terms)
    if approximate and any(node.kind == "QUERY" and node.has("limitCount") for node in survey.own):
        fixed = Fixed.NOTHING  # the nearest rows that an index finds depend on the plan
    return Reads(
        occurrences=tuple(
            _occurrence(catalog.relations[oid], pinned)
            for oid, pinned in found
            if catalog.relations[oid].kind != "v"
        ),
        views=tuple(each.table for each in catalog.relations.values() if each.kind == "v"),
        settings=settings,
        clock_parameters=as_times,
        fixed=fixed,
        limit=limit,
        keys=tuple(sys.intern(index) for each in catalog.relations.values() for index in each.keys),
    )


def _gravest(refusals: list[Uncacheable]) -> Uncacheable | None:
    return min(refusals, key=lambda refusal: (refusal.harmless, refusal.repeatable), default=None)


def _occurrence(relation: Relation, pins: Mapping[str, Pin]) -> Occurrence:
    columns = relation.columns
    return Occurrence(relation.table, {columns[n]: pin.values for n, pin in pins.items() if n in columns})
