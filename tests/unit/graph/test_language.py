"""Stage 1: entities, words, their order and their voice."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrieval.graph.language import linking
from retrieval.graph.language.linking import Mention
from retrieval.graph.language.parsing import parse
from retrieval.graph.language.relations import Catalog, name_of, reads_inverse
from retrieval.graph.language.words import TOPIC, same_stem, split
from retrieval.graph.learning.examples import Lessons
from retrieval.graph.plan import Hop, Plan
from retrieval.graph.planning.interpretation import interpret
from retrieval.graph.planning.scoring import PlanScorer


def parsed(template):
    return parse(split(template.replace("X", TOPIC)))


def mention(text, typed, entity=None):
    return Mention(text.index(typed), text.index(typed) + len(typed), entity or typed)


def test_the_longest_match_wins_and_then_the_closest_spelling():
    text = "Who founded new york city?"
    matches = [mention(text, "new york", "New_York"), mention(text, "york", "York")]
    matches += [mention(text, "new york city", name) for name in ("New_York_City", "new_york_city")]
    assert [found.entity for found in linking.choose(text, matches)] == ["new_york_city"]


def test_an_article_does_not_swallow_a_name_typed_as_stored():
    text = "Who wrote the Wall?"
    matches = [mention(text, "the Wall", "The_Wall"), mention(text, "Wall")]
    assert len(linking.choose(text, matches)) == 2


def test_words_are_read_from_the_topic_outwards():
    found = parsed("Where was the wife of the son of X's boss's friend born?")
    assert [w.text for w in found.words if w.is_content] == ["boss", "friend", "son", "wife", "born"]
    assert (found.domain, found.aspect) == ("boss", "born")


@pytest.mark.parametrize(
    ("template", "relation", "inverse"),
    [
        ("who is X's owner", "owner", False),
        ("whose owner is X", "owner", True),
        ("who owns X", "owner", False),
        ("what does X own", "owner", True),
        ("X owns what", "owner", True),
        ("who owns X", "owns", True),
        ("what is owned by X", "owns", False),
        ("who is X owned by", "ownedBy", False),
        ("who is the owner of X", "owner_of", True),
        ("who works for X", "works_for", True),
    ],
)
def test_grammar_gives_the_direction(template, relation, inverse):
    [word] = [word for word in parsed(template).words if word.is_content]
    assert reads_inverse(relation, word.text, word.voice) is inverse


@pytest.mark.parametrize(
    "relation", ["directed_by", "/film/film/directedBy", "film.directed_by", "DIRECTED BY"]
)
def test_a_name_loses_its_namespace(relation):
    assert name_of(relation).label == "directed by"


def test_stems():
    assert all(same_stem(*pair.split()) for pair in ("star starring", "city cities", "directed director"))
    assert not any(same_stem(*pair.split()) for pair in ("son song", "nation national", "r10 r100"))


PIECES = st.sampled_from(
    ["'s", "'", "of", "by", "whose", "which", "的", "a", "owner", "?", " ", "_", "ß", "½"]
)
TEXT = st.lists(PIECES | st.characters(), max_size=12).map(" ".join) | st.lists(PIECES, max_size=12).map(
    "".join
)


@given(TEXT, TEXT, TEXT)
def test_any_text_around_two_entities_can_be_scored(before, between, after):
    text, lessons = linking.clean(f"{before} Kit {between} Oslo {after}"), Lessons([])
    meanings = interpret(text, [mention(text, "Kit"), mention(text, "Oslo")], lessons, Catalog(["owner"]), {})
    for meaning in meanings:
        scorer = PlanScorer(meaning.parsed, lessons, [], meaning.values, {})
        # The other entity is neither a hop nor a constraint here, so it must be objected to.
        assert scorer.fit(Plan(meaning.topic.entity, (Hop("owner"),))).objection
    assert len(meanings) == 2
