"""Whenever a generated write changes a generated query's result, discovery said that it could."""

from dataclasses import replace
from unittest.mock import AsyncMock

import psycopg
import pytest

from pgfresh.queries.discovery import Reads, clock, functions, nodes, pins, statement, survey, terms, tree
from pgfresh.queries.discovery.catalog import Catalog
from pgfresh.queries.discovery.survey import Survey
from pgfresh.queries.discovery.terms import Terms
from tests.support.query_trial import Trial, outdates


def always(result):
    return lambda original: lambda *arguments, **options: result


def reading_as(old, new):
    return lambda combine: lambda operator, parts: combine(new if operator == old else operator, parts)


def as_inner_join(jointype):
    return lambda sides: lambda join: (False, False) if join["jointype"] == jointype else sides(join)


def without_barrier(name):
    return lambda barriers: tuple(barrier for barrier in barriers if barrier != name)


def with_other_comparisons(names):
    return {name.removesuffix("eq") + ending for name in names for ending in ("eq", "ne", "lt", "ge")}


def all_as_any(is_equality):
    def patched(self, node):
        return is_equality(self, replace(node, fields=node.fields | {"useOr": "true"}))

    return patched


def through_not(tests_in):
    return lambda node: tests_in(node.children("args")[0] if node.fields.get("boolop") == "not" else node)


def all_as_in(is_membership):
    return lambda node: is_membership(node) or node.fields.get("subLinkType") == "1"


def any_cast(keeps_value):
    return lambda self, node: keeps_value(self, node) or node.fields.get("funcformat") == "1"


def known_values_only(is_complete):
    return lambda values: any(value is not None for value in values)


def shared_by_occurrences(find_pins):
    def patched(query, terms):
        found = find_pins(query, terms)
        by_table = {source["relid"]: pinned for source, pinned in found.items() if pinned}
        return {source: by_table.get(source["relid"], {}) for source in found}

    return patched


def without_field(name):
    def patch(parse):
        def patched(text):
            parsed = parse(text)
            for node in tree.walk(parsed):
                if name in node.fields:
                    node.fields[name] = None
            return parsed

        return patched

    return patch


def with_function(**fields):
    return lambda follow: lambda self, function: follow(self, replace(function, **fields))


def not_behind_operator(follow):
    async def patched(self, function):
        if all(node.fields.get("opfuncid") != function.oid for node in self.own):
            await follow(self, function)

    return patched


def without_result(**fields):
    return lambda make: lambda *arguments, **options: replace(make(*arguments, **options), **fields)


# The owner and name of each rule, and what to make of it to take it out.
PIN_RULES = {
    "or": (terms, "combine", reading_as("or", "and")),
    "not": (terms, "combine", reading_as("not", "and")),
    "only equality": (terms, "EQUALITIES", with_other_comparisons),
    "any, not all": (Terms, "is_equality", all_as_any),
    "in, not all": (terms, "is_membership", all_as_in),
    "not in": (pins, "tests_in", through_not),
    "whole lists": (terms, "is_complete", known_values_only),
    "harmless casts": (Terms, "keeps_value", any_cast),
    "collations": (Catalog, "is_deterministic", always(True)),
    "left join": (pins, "preserved_sides", as_inner_join(nodes.LEFT)),
    "right join": (pins, "preserved_sides", as_inner_join(nodes.RIGHT)),
    "full join": (pins, "preserved_sides", as_inner_join(nodes.FULL)),
    **{name: (pins, "BARRIERS", without_barrier(name)) for name in pins.BARRIERS},
    "aggregates over no rows": (pins, "about_own_rows", lambda original: lambda query, found: found),
    "each occurrence": (statement, "find_pins", shared_by_occurrences),
}
TABLE_RULES = {
    "policies": (tree, "parse", without_field("securityQuals")),
    "settings": (Survey, "note_setting", always(None)),
    "function bodies": (Survey, "follow_body", always(None)),
    "views in functions": (Survey, "expand_relations", lambda _: AsyncMock(return_value=False)),
    "declared functions": (Survey, "follow_declaration", lambda _: AsyncMock()),
    "default arguments": (Survey, "follow_function", with_function(defaults=None)),
    "aggregates": (Survey, "follow_function", with_function(steps=[])),
    "operators": (Survey, "follow_function", not_behind_operator),
}
PURITY_RULES = {
    "opaque functions": (survey, "opaque_function", always(None)),
    "built-in functions": (functions, "is_pure_built_in", always(True)),
    "clock keywords": (nodes, "reads_clock", always(False)),
    "clock literals": (clock, "literal_mentions_clock", always(False)),
    "clock casts": (clock, "conversions", always(())),
    "clock parameters": (statement, "Reads", without_result(clock_parameters=())),
    "system columns": (nodes, "is_system_column", always(False)),
    "nodes": (nodes, "refusal", always(None)),
}


@pytest.fixture(scope="module")
def trial(databases):
    url = databases.create()
    with (
        psycopg.connect(url, autocommit=True) as connection,
        psycopg.connect(databases.as_superuser(url), autocommit=True) as observer,
    ):
        yield Trial(connection, observer, seed=1, queries=300, impure=11, writes=75)
    databases.drop(url)


def test_no_change_is_missed_and_pins_spare_some_entries(trial):
    assert list(trial.misses(trial.pure + trial.impure)) == []

    by_table = by_row = 0
    for case in trial.pure:
        reads = trial.discover(case)
        assert isinstance(reads, Reads), case.sql
        unpinned = replace(reads, occurrences=[replace(each, pins={}) for each in reads.occurrences])
        by_table += sum(outdates(change, unpinned, case.values) for change in case.spared_by)
        by_row += sum(outdates(change, reads, case.values) for change in case.spared_by)
    assert by_row < 0.9 * by_table


def test_a_change_is_missed_without_any_one_rule(trial):
    needless = []
    for name, (owner, rule, take_out) in (PIN_RULES | TABLE_RULES | PURITY_RULES).items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(owner, rule, take_out(getattr(owner, rule)))
            if not any(trial.misses(trial.impure if name in PURITY_RULES else trial.pure)):
                needless.append(name)
    has_icu = trial.connection.execute("SELECT FROM pg_collation WHERE NOT collisdeterministic").rowcount
    assert needless == ([] if has_icu else ["collations"])
