"""Put together the findings on one statement."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from db_triggers.names import TableName
from pgfresh.core.refusals import RefusedError
from pgfresh.queries.discovery import arbitrary, clock, functions, nodes
from pgfresh.queries.discovery.catalog import Relation
from pgfresh.queries.discovery.channel import WITNESS, Channel, rewritten
from pgfresh.queries.discovery.findings import Occurrence, Reads, Uncacheable
from pgfresh.queries.discovery.pins import find_pins
from pgfresh.queries.discovery.survey import Survey, relations_in
from pgfresh.queries.discovery.terms import Pin, Terms

MAX_STATEMENT = 100_000
"""Characters. The server logs each tree, which is ten to a hundred times as long as its statement."""


async def discover(
    channel: Channel, sql: str, types: Sequence[int], declared: Mapping[str, Sequence[TableName]]
) -> Reads | Uncacheable:
    """Judge a statement whose placeholders are $1, $2 and so on. The channel's errors pass through.

    `declared` maps the functions that the user vouches for, as "name" or "schema.name", to their tables.
    """
    if len(sql) > MAX_STATEMENT:
        return Uncacheable("it is too large to examine")
    # Read first, so that DDL which commits during discovery shows as a change of the witness.
    witnessed = (await channel.rows(WITNESS))[0][0] or ""
    try:
        return await _judge(channel, sql, types, declared, witnessed)
    except RefusedError as error:
        return Uncacheable(error.refusal.reason, witnessed=witnessed)
    except RecursionError:  # depth is limited, but the caller's own stack may be nearly full
        return Uncacheable("it is nested too deeply to examine", witnessed=witnessed)


async def _judge(
    channel: Channel,
    sql: str,
    types: Sequence[int],
    declared: Mapping[str, Sequence[TableName]],
    witnessed: str,
) -> Reads | Uncacheable:
    query, utf8 = await rewritten(channel, sql, types)
    survey = Survey(channel, declared)
    await survey.run(query)
    catalog = survey.catalog
    relations = catalog.relations.values()

    verdict = _gravest(survey.refusals) or clock.examine(sql, survey.own, survey.borrowed, catalog)
    if isinstance(verdict, Uncacheable):
        return replace(verdict, relations=tuple(each.table for each in relations), witnessed=witnessed)

    terms = Terms(catalog, utf8=utf8)
    approximate = any(map(functions.is_approximate, catalog.functions.values()))
    pins = {} if approximate else find_pins(query, terms)
    # What a function reads is not pinned, as its parameters are not the statement's.
    found = [
        *((node["relid"], pins.get(node, {})) for node in survey.own if nodes.is_relation(node)),
        *((oid, {}) for oid in dict.fromkeys(relations_in(survey.borrowed) + survey.declared_relations)),
    ]
    causes = arbitrary.causes(query, survey.own, survey.borrowed, catalog)
    return Reads(
        occurrences=tuple(
            _occurrence(catalog.relations[oid], pinned)
            for oid, pinned in found
            if catalog.relations[oid].kind != "v"
        ),
        views=tuple(each.table for each in relations if each.kind == "v"),
        relation_oids={each.table: int(each.oid) for each in relations},
        settings=frozenset(survey.settings),
        clock_parameters=verdict,
        witnessed=witnessed,
        arbitrary=causes or query.has("limitCount"),
        limit=None if causes else arbitrary.outermost_limit(query, terms),
    )


def _gravest(refusals: list[Uncacheable]) -> Uncacheable | None:
    return min(refusals, key=lambda refusal: refusal.harmless, default=None)


def _occurrence(relation: Relation, pins: Mapping[str, Pin]) -> Occurrence:
    columns = relation.columns
    return Occurrence(relation.table, {columns[n]: pin.values for n, pin in pins.items() if n in columns})
