"""What makes a passage likely to answer, in a corpus that is about something else."""

import numpy as np

from retrieval import Weights
from retrieval.repo.search import Corpus, Features, Term
from retrieval.search.candidates import make_scorer
from retrieval.search.support import ENOUGH, Support

EAST = np.array([1, 0], np.float32)


def support(vector=None, **frequencies):
    corpus = Corpus([[Term(text, 1, count) for text, count in frequencies.items()]], 850, 80.0, True, None)
    return Support(corpus, make_scorer(corpus, vector, Weights(), 0.3))


def test_repeating_one_word_does_not_make_up_for_a_missing_one():
    measure = support(refund=0, polici=25)
    assert measure.by_words(Features({"polici": 30}, 80, None)) < ENOUGH
    assert measure.by_words(Features({"polici": 1, "refund": 1}, 80, None)) > ENOUGH


def test_shared_words_count_for_less_only_if_a_model_read_both_and_found_them_unrelated():
    measure, passage = (
        support(EAST, leav=15, parent=25, long=50),
        Features({"parent": 3, "long": 1}, 120, EAST),
    )
    words = measure.by_words(passage)
    assert words - measure.doubt(passage, 0.07) < ENOUGH < words - measure.doubt(passage, 0.4)
    assert [measure.doubt(passage._replace(vector=unread), 0) for unread in (None, 0 * EAST)] == [0, 0]
