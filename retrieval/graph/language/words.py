"""Splits text into words, and tells which words are forms of one. No I/O.

The lists here are grammar, not vocabulary. What a word means comes from examples, names and the embedder.
"""

import re
from itertools import takewhile

from retrieval.folding import fold

CJK = "\u3040-\u30ff\u3400-\u9fff"
POSSESSIVE = "'s"
# In a template, these stand for the topic and for a constraint's value. Both are non-characters.
TOPIC, VALUE = "\ufdd0", "\ufdd1"

# Symbols such as "<" count as words, so that a question with one goes unanswered instead of misread.
_WORD = re.compile(rf"[{CJK}{TOPIC}{VALUE}]|'s\b|[^\W_{CJK}]+|!=|[<>≤≥≈±]|(?<=[\w{TOPIC}{VALUE}])[+#%]+")
_POSSESSIVE = re.compile(rf"[的の]|(?<=[s{TOPIC}])'(?= \w)")
_CONTRACTED_IS = re.compile(r"\b(what|who|where|when|how|that)'s\b")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


COPULAS = _set("is are was were be been has have had")
DO = _set("do does did")
PREPOSITIONS = _set("of in on at to for from by with as into about")
ASKING_WHICH = _set("who whom what which that")
ASKING_HOW = _set("where when why how")
# These only hold a sentence together, so they never stand for a hop.
GLUE = _set("the a an of is are was were be been") | {POSSESSIVE, TOPIC, VALUE}
# These need no relation to account for them. Negations and comparisons are left out on purpose:
# no plan expresses them, so a question with one must go unanswered.
FUNCTION_WORDS = (GLUE | COPULAS | DO | PREPOSITIONS | ASKING_WHICH | ASKING_HOW) | _set("""
    whose and also both all any it its this these those there i me my we us our you your he she his her they
    their can could would will please tell give show list find know name names called person people one ones
    是 谁 什 么 哪 些 里 儿 个 位 吗 呢 请 问 了 在 有 叫
""")
_ENDINGS = _set("s e d es ed er or ers ors ing y ies ied ion ions ren") | {""}


def split(text: str) -> list[str]:
    # Folding would take the stroke of "≠" for an accent.
    text = fold(text.replace("≠", "!=")).replace("’", "'").replace("n't", " not")
    return _WORD.findall(_POSSESSIVE.sub(" 's ", _CONTRACTED_IS.sub(r"\1 is", text)))


def same_stem(a: str, b: str) -> bool:
    """By English endings, some of which no stemmer removes, as in "owner". The database knows the rest."""
    if a[:3] != b[:3] or len(a) < 3 or not (a + b).isalpha():
        return a == b
    shared = sum(takewhile(bool, map(str.__eq__, a, b)))
    for stem in range(max(3, shared - 3), shared + 1):
        # A doubled consonant belongs to neither stem nor ending: star, starred, starring.
        endings = (word[stem:].removeprefix(word[stem - 1]) or word[stem:] for word in (a, b))
        if all(ending in _ENDINGS for ending in endings):
            return True
    return False
