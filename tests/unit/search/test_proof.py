import math
from dataclasses import replace

import numpy as np
import pytest

from retrieval import Weights
from retrieval.filters import Restriction
from retrieval.repo.changes import ChangedEntity, ChangedPassage
from retrieval.scoring import PassageScorer
from retrieval.search import hints
from retrieval.search.evidence import Rules
from retrieval.search.proof import Basis, unaffected

EAST, NORTH = np.array([1, 0], np.float32), np.array([0, 1], np.float32)
SCORER = PassageScorer({"wool": 0.5, "coat": 0.5}, 10.0, EAST, Weights(), 0.3)
RULES = Rules({}, hints.derive("wool coat", ["wool", "coat"], types_given=False))
BASIS = Basis(SCORER, "model", RULES, frozenset({1, 2}), Restriction(), SCORER.score({"wool": 2}, 10, 0.0))
WEAKER, TIE, STRONGER = {"wool": 1}, {"wool": 2}, {"wool": 3}


def stands(*passages, basis=BASIS, vectors=None, title="", kind="document", ordinals=None, **attributes):
    rows = [ChangedPassage(counts, 10, vectors or {}) for counts in passages]
    [verdict] = unaffected([basis], {9}, [ChangedEntity(9, title, kind, attributes, ordinals or {}, rows)])
    return verdict


def test_a_change_to_a_member_drops_the_entry_even_if_it_is_gone():
    assert unaffected([BASIS], {2}, []) == [False]
    assert unaffected([BASIS], {3}, []) == [True]


@pytest.mark.parametrize(
    ("counts", "expected"), [({}, True), (WEAKER, True), (TIE, False), (STRONGER, False)]
)
def test_a_newcomer_drops_the_entry_if_it_ties_or_beats_the_last(counts, expected):
    assert stands({}, counts) is expected


def test_an_entity_is_judged_by_its_best_passage_not_by_all_together():
    assert stands({"wool": 1}, {"coat": 1})
    assert not stands({"wool": 1, "coat": 1})


def test_an_entity_without_passages_changes_nothing():
    assert stands()


def test_any_relevant_newcomer_enters_a_short_result():
    short = replace(BASIS, bar=-math.inf)
    assert not stands(WEAKER, basis=short)
    assert stands({"silk": 1}, basis=short)


def test_a_vector_counts_only_if_it_is_of_the_same_model():
    assert not stands({}, vectors={("model", 2): EAST})
    assert stands({}, vectors={("model", 2): NORTH, ("other", 2): EAST})


def test_boosts_and_titles_count():
    assert not stands(WEAKER, basis=replace(BASIS, rules=replace(RULES, boosts={9: 0.5})))
    assert stands(STRONGER, basis=replace(BASIS, rules=replace(RULES, boosts={9: -0.5})))
    just_above = replace(BASIS, bar=SCORER.score(WEAKER, 10, 0.0) + 0.01)
    assert stands(WEAKER, basis=just_above)
    assert not stands(WEAKER, basis=just_above, title="Wool coat")


def test_an_entity_that_the_filters_exclude_changes_nothing():
    basis = replace(BASIS, restriction=Restriction.parse(["faq"], [("size", 1)]))
    assert stands(STRONGER, basis=basis, kind="faq", size=2)
    assert stands(STRONGER, basis=basis, size=1)
    assert not stands(STRONGER, basis=basis, kind="faq", size=1)


def test_a_newcomer_counts_only_within_the_range():
    basis = replace(BASIS, restriction=Restriction.parse(None, [("size", {"gt": 1, "lte": 3})]))
    verdicts = [stands(STRONGER, basis=basis, ordinals={("size", False): [size]}) for size in (1, 3, 4)]
    assert verdicts == [True, False, True]


def test_searches_are_judged_together_but_each_by_its_own_basis():
    lexical = replace(BASIS, scorer=replace(SCORER, vector=None, weights=Weights(1, 0)), model=None)
    north = replace(BASIS, scorer=replace(SCORER, vector=NORTH))
    newcomer = ChangedEntity(9, "", "document", {}, {}, [ChangedPassage({}, 10, {("model", 2): EAST})])
    assert unaffected([lexical, BASIS, north], {9}, [newcomer]) == [True, False, True]
