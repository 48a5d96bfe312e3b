"""What is learnt from examples, on a made-up language so that no name or word list can help."""

import random
from itertools import permutations, product

import pytest

from retrieval.graph.language.parsing import parse
from retrieval.graph.language.words import TOPIC, split
from retrieval.graph.learning.examples import Example, Lessons
from retrieval.graph.plan import Hop, Plan
from retrieval.graph.planning.expansion import NARROW, WIDE, Move, dispatch
from retrieval.graph.planning.scoring import Fit, PlanScorer

SAYINGS = {"r1": ["blick", "dax"], "r2": ["wug", "tor fep"], "r3": ["zav"], "r4": ["mib", "kel"]}


def example(template, *relations):
    return Example(
        template, template.replace("X", TOPIC), Plan("x", tuple(map(Hop, relations))), (), "taught"
    )


def understand(lessons, template):
    return parse(lessons.vocabulary.resolve(split(template.replace("X", TOPIC)), lambda word: False))


def accepted(lessons, template):
    scorer = PlanScorer(understand(lessons, template), lessons, [], {}, {})
    paths = [path for length in (1, 2, 3) for path in product(SAYINGS, repeat=length)]
    fits = {path: scorer.fit(Plan("x", tuple(map(Hop, path)))) for path in paths}
    return sorted((path for path in paths if not fits[path].objection), key=lambda path: -fits[path].score)


@pytest.mark.parametrize("form", ["ko {1} nu {0} nu X", "X ga {0} ga {1} ka", "X ga {1} ga {0} ka"])
def test_words_and_their_order_are_learnt(form):
    chance, held_out = random.Random(0), ("r2", "r4")
    paths = [path for path in permutations(SAYINGS, 2) if path != held_out] * 30
    lessons = Lessons(
        [example(form.format(*(chance.choice(SAYINGS[r]) for r in path)), *path) for path in paths]
    )
    assert accepted(lessons, form.format("tor fep", "kel")) == [held_out]
    assert accepted(lessons, form.format("dax", "blick")) == [("r1", "r1")]
    assert accepted(lessons, form.format("dax", "unheard")) == []


def test_rare_compounds_are_split():
    lessons = Lessons([example("X's blick", "r1")] * 5 + [example("X's superblick", "r3", "r1")])
    assert understand(lessons, "X's superblick").tokens[-2:] == ("super", "blick")


def test_mmr_prefers_other_structures_to_more_of_the_same():
    same = [example(f"the colour of X's car {n}", "car", "colour") for n in range(6)]
    index = (lessons := Lessons([*same, example("the size of X's house", "house", "size")])).index
    question = understand(lessons, "the colour of X's car")
    for mmr_lambda, structures in ((0.5, 2), (1.0, 1)):
        _, picks = index.pick(question, indexed=False, mmr_lambda=mmr_lambda)
        assert (len(picks), len({pick.example.plan for pick in picks})) == (5, structures)


def test_the_index_falls_back_from_aspect_to_domain_to_all():
    lessons = Lessons(
        [example(f"{lead} colour of X's car", "car", "colour") for lead in "a an the its my".split()]
    )
    questions = ("the colour of X's car", "the size of X's car", "the colour of X's house")
    levels = [lessons.index.pick(understand(lessons, q), indexed=True, mmr_lambda=0.5)[0] for q in questions]
    assert levels == ["aspect", "domain", "all"]


def test_the_dispatcher_keeps_to_its_bounds():
    lacking = Fit(-5, "a word is left")
    assert dispatch(Fit(0, settled=True), 1, NARROW, open_ended=True, pruned=True) is Move.STOP
    assert dispatch(lacking, 2, NARROW, open_ended=True, pruned=True) is Move.DEEPER
    assert dispatch(lacking, 3, NARROW, open_ended=True, pruned=True) is Move.WIDER
    assert dispatch(lacking, 3, WIDE, open_ended=True, pruned=True) is Move.STOP
    assert dispatch(None, 1, NARROW, open_ended=False, pruned=False) is Move.STOP
