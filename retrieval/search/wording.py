"""Tells whether two texts that a model finds alike ask for the same thing. No I/O.

Embeddings barely notice an opposite, a changed number or a swap of roles, and no list could name every
opposite. So the texts must have the same words in the same order, but for a few that carry no content.
Those are listed for English and Chinese. In other languages, only case and punctuation may differ.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

_CJK = "\u3040-\u30ff\u3400-\u9fff"
# Besides words and numbers, every symbol is a token: "!=" is not "=", nor "C#" "C".
_TOKEN = re.compile(rf"[{_CJK}]|(?:(?<!\w)[-.])?\d+(?:[.,:]\d+)*|[^\W\d_{_CJK}]+|\S")
_SENTENCE_MARKS = re.compile(r"""[.,;:?!]++(?=\s|$)|[。、¿¡"“”]|(?<=[^\W\d])-(?=[^\W\d])""")
_CJK_MARKS = re.compile(rf"(?<=[{_CJK}])[,?!]")
_REWRITES = [
    (re.compile(pattern, re.IGNORECASE), replacement)
    for pattern, replacement in {
        r"\bcan(?:['’]t|not)\b": "can not",
        r"n['’]t\b": " not",
        r"\s?['’]s\b": "",
        r"^\s*(?:please\W+)?(?:(?:can|could) you\s+)?(?:please\s+)?tell me\b|^请问": "",
        # "How to", "how can I" and "where should we" all ask for the way to do something.
        r"\b(how|where)\s+(?:to|(?:do|can|could|should|would)\s+(?:i|we|you))\b": r"\1",
        r"\bcould\b": "can",
        r"^\s*how long do(?:es)? (.+) last\W*$": r"how long \1",
    }.items()
]
# These may come and go.
_FILLERS = frozenset("a an the is are am do does please 的 吗 呢 请".split())
# These may too, but one may not stand for another: "my balance" is not "your balance".
_PERSONS = {"i": 1, "me": 1, "my": 1, "we": 1, "our": 1, "我": 1, "you": 2, "your": 2, "你": 2, "您": 2}
_LONGEST_UNIT = 4
_PLURAL = re.compile(r"(?=.*[aeiou])[a-z]{2,}[^su]s")


class _Wording(NamedTuple):
    content: tuple[str, ...]
    persons: tuple[int, ...]


def interchangeable(a: str, b: str) -> bool:
    first, second = _read(a), _read(b)
    same_persons = first.persons == second.persons or not (first.persons and second.persons)
    return bool(first.content) and first.content == second.content and same_persons


@lru_cache(maxsize=64)
def _read(text: str) -> _Wording:
    text = unicodedata.normalize("NFKC", text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    tokens = _TOKEN.findall(_SENTENCE_MARKS.sub(" ", _CJK_MARKS.sub(" ", text)))
    content, persons = [], []
    for place, token in enumerate(tokens):
        word = token.casefold()
        if place and _is_option_or_unit(tokens[place - 1], token):
            content.append(token)
        elif _is_label(tokens, place):
            content.append(word)
        elif word in _PERSONS:
            persons.append(_PERSONS[word])
        elif word not in _FILLERS:
            # A capital S belongs to its name: LDAPS is not several LDAP.
            content.append(word[:-1] if _PLURAL.fullmatch(word) and token.endswith("s") else word)
    return _Wording(tuple(content), tuple(dict.fromkeys(persons)))


def _is_option_or_unit(before: str, token: str) -> bool:
    """These count exactly as typed: "-a" is no article, "-R" is not "-r", and "5 Mb" is not "5 MB"."""
    return before == "-" or (before[-1].isdigit() and len(token) <= _LONGEST_UNIT and not token.islower())


def _is_label(tokens: list[str], place: int) -> bool:
    """Whether what looks like a filler is not: as in "plan A", "type i", "9 am" or "the IS team"."""
    token, before = tokens[place], tokens[place - 1] if place else ""
    if token in ("a", "A", "i", "I") and place == len(tokens) - 1:
        return True
    if token.lower() == "am":
        return before[-1:].isdigit()
    capitals = token.isupper() and token != "I" and bool(before) and not before.isupper()
    return capitals and (token.lower() in _FILLERS or token.lower() in _PERSONS)
