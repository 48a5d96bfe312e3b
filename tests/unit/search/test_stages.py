"""The stages that decide, without a database."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval import Weights
from retrieval.scoring import PassageScorer, idf
from retrieval.search import evidence, hints
from retrieval.search.candidates import MIN_DEPTH, POSTINGS_BUDGET, posting_depth
from retrieval.search.evidence import Rules
from tests.support.stages import entity, passage

EAST, NORTH = np.array([1, 0], np.float32), np.array([0, 1], np.float32)
SCORER = PassageScorer({"wool": 0.75, "coat": 0.25}, 10.0, EAST, Weights(), 0.3)
NO_RULES = Rules({}, hints.derive("", [], types_given=False))


def entities(blocks):
    return [block.entity.id for block in blocks]


def test_the_score_is_the_weighted_sum_over_its_highest_possible_value():
    assert idf(100, 0) == pytest.approx(math.log(202))
    assert SCORER.words({"wool": 1, "coat": 1}, 10) == pytest.approx(1)
    assert SCORER.score({"wool": 1}, 10, 0.5) == pytest.approx((0.4 * 0.75 + 0.6 * 0.5) / 1.48, abs=1e-6)


def test_without_a_word_in_common_only_a_cosine_above_the_floor_is_relevant():
    assert SCORER.score({}, 10, 0.29) is None
    assert SCORER.score({}, 10, 0.3) > 0


@given(
    st.integers(0, 500),
    st.integers(1, 500),
    st.floats(0, 1),
    st.integers(0, 9),
    st.integers(0, 9),
    st.floats(0, 1),
)
def test_a_score_is_at_most_one_and_never_falls_for_a_better_passage(
    count, length, cosine, more, shorter, closer
):
    worse = SCORER.score({"wool": count}, length + shorter, cosine * closer)
    better = SCORER.score({"wool": count + more}, length, cosine)
    assert (worse or 0) <= (better or 0) <= 1


def test_each_entity_is_ranked_by_its_best_passage_and_ties_go_to_the_earlier():
    stored = [
        entity(2, passage({"wool": 1}, position=0), passage({"wool": 1}, position=1)),
        entity(1, passage({"coat": 1}), passage({"wool": 1}, position=5)),
        entity(3, passage({}, NORTH)),
    ]
    ranked = evidence.rank(stored, SCORER, NO_RULES)
    assert [(b.entity.id, b.best.passage.position) for b in ranked] == [(1, 5), (2, 0)]


def test_rules_move_relevant_blocks_and_say_so_but_are_no_evidence():
    rules = Rules({2: 0.5, 3: 9}, hints.derive("the Winter range?", [], types_given=False))
    stored = [
        entity(1, passage({"wool": 1})),
        entity(2, passage({"coat": 1})),
        entity(3, passage({}), title="Winter range"),
        entity(4, passage({"wool": 1}), title="winter  RANGE"),
    ]
    ranked = evidence.rank(stored, SCORER, rules)
    assert entities(ranked) == [2, 4, 1]
    assert "rule_boost +0.5" in ranked[0].reasons
    assert "names its title" in ranked[1].reasons[-1]
    steps = evidence.moves("rules", evidence.without_rules(ranked), ranked, 1)
    assert [step.detail for step in steps] == ["rules moved doc1 from 1 to 3", "rules moved doc2 from 3 to 1"]


def test_a_type_is_hinted_only_if_the_query_has_all_its_words():
    style_guide = ["style", "guid"]
    assert hints.derive("", ["style", "guid", "coat"], types_given=False).names_type(style_guide)
    assert not hints.derive("", ["style"], types_given=False).names_type(style_guide)
    assert not hints.derive("", style_guide, types_given=True).names_type(style_guide)


def test_a_title_is_named_by_whole_words_or_chinese_characters():
    named = hints.derive("育儿假有多长 in new yorkshire", [], types_given=False).names_title
    assert named("育儿假")
    assert not named("New York")


@pytest.mark.parametrize("vectors", [(EAST, EAST, NORTH), (None, None, None)], ids=["by meaning", "by words"])
def test_mmr_passes_over_a_block_that_repeats_the_first(vectors):
    contents = ("wash it cold", "wash it cold", "dry flat")
    stored = [entity(n, passage({"wool": 3 - n}, vectors[n], content=contents[n])) for n in range(3)]
    ranked = evidence.rank(stored, replace(SCORER, vector=None), NO_RULES)
    assert entities(evidence.diversify(ranked, 0.5, 2)) == [0, 2]
    assert entities(evidence.diversify(ranked, 1.0, 2)) == [0, 1]


def test_rare_terms_are_read_whole_and_common_ones_share_the_rest():
    assert posting_depth([10, 20]) == POSTINGS_BUDGET
    assert posting_depth([1000, 50_000, 90_000]) == (POSTINGS_BUDGET - 1000) // 2
    assert posting_depth([0, 0]) == POSTINGS_BUDGET // 2
    assert posting_depth([50_000] * 100) == MIN_DEPTH
