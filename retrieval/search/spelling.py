"""The words of a text as a person sees them, what their looks say, and their near spellings. No I/O."""

import re
import unicodedata
from string import ascii_lowercase

from retrieval.folding import fold

# Too many words are one letter away from a shorter word, and a longer one is seldom typed.
SHORTEST, LONGEST = 5, 24
# From this length, letters with capitals among them are likelier a word or a name than an abbreviation.
LONG_WORD = 8
# These scripts have no spaces, so the index holds runs of letters, and no words.
UNSPACED = re.compile(
    "[\u0e01-\u0eff\u1000-\u103f\u1780-\u17d3\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"
    "\uf900-\ufaff\U00020000-\U0003ffff]"
)
# To `re`, the accents and vowel signs that follow a letter are not part of a word.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x1000)) if unicodedata.category(mark)[0] == "M")
_RUN = rf"(?:(?!{UNSPACED.pattern})[\w{_MARKS}\xad\u200c\u200d])+"
# The dots of 2.10.3 and 2.x hold them together, and so does the apostrophe of "isn't" or "we've".
WORD = re.compile(rf"{_RUN}(?:(?:(?<=\d)\.(?=\d|[xX]\b)|['’](?=(?:t|ve|ll|re|m|d)\b)){_RUN})*")
# As in "17 days", "the 5th" or "250kg", but not "2fa" or "5g".
_AMOUNT = re.compile(
    r"\d{1,3}|\d+(?:st|nd|rd|th|am|pm|m?s|secs?|mins?|h|hrs?|[mk]g|lbs?|oz|ml|[mck]?m|ft|[kmgt]b|px|k|x)"
)
_ALPHABETS = (
    ascii_lowercase,
    *("".join(map(chr, range(ord(first), ord(last) + 1))) for first, last in ("ая", "αω", "את", "ءي")),
)
_COURTESIES = frozenset(
    "asap btw bye cheers fyi goodbye greetings hello hey hi ok okay please pls sorry thank thanks thx "
    "bonjour danke gracias grazie hallo hola merci obrigado привет спасибо 你好 谢谢".split()
)
# What goes with them, as in "great, thanks a lot for your help".
_FLOURISHES = frozenset(
    "a again all awesome cool for good got great help helped helps it lot many much nice no perfect s so "
    "that the there very yes you your".split()
)


def is_small_talk(query: str) -> bool:
    """Whether it is a greeting or thanks, and nothing more."""
    words = set(re.findall(r"\w+", fold(query)))
    return not words.isdisjoint(_COURTESIES) and words <= _COURTESIES | _FLOURISHES


def is_courtesy(word: str) -> bool:
    return fold(word) in _COURTESIES


def is_scrap(word: str) -> bool:
    """A contraction, or a lone small letter as in "e.g.", which nobody would call a missing word."""
    return "'" in word or "’" in word or (len(word) == 1 and word.islower())


def is_code(word: str) -> bool:
    """Such as SAML, 4711, v2.10 or work_mem, where another character means another thing."""
    return word[1:] != word[1:].lower() or bool(re.search(r"[\d_]", word))


def identifiers(query: str) -> set[str]:
    """Its codes, without amounts, and without the plain words of a sentence that is all in capitals."""
    words = WORD.findall(query)
    shouted = query.isupper() and len(words) > 2
    codes = {word for word in words if is_code(word) and not _AMOUNT.fullmatch(word)}
    return {code for code in codes if not (shouted and code.isalpha())}


def names(query: str) -> set[str]:
    """The words that have a capital although they start no sentence, unless every word has one."""
    sentences = [WORD.findall(sentence) for sentence in re.split(r"[.?!:]\s|\n", query)]
    if not any(word.islower() for words in sentences for word in words):
        return set()
    return {word for words in sentences for word in words[1:] if word.istitle()}


def near(word: str) -> list[str]:
    """With two letters swapped, or one added, dropped or changed, in that order. Nothing for a code."""
    long_name = len(word) >= LONG_WORD and word[0].isupper()  # such as PostgreSQL, but not getLogger
    if is_code(word) and not long_name:
        return []
    if not SHORTEST <= len(word := fold(word)) <= LONGEST or not word.isalpha():
        return []
    letters = next((alphabet for alphabet in _ALPHABETS if word[0] in alphabet), sorted(set(word)))
    cuts = [(word[:at], word[at:]) for at in range(len(word) + 1)]
    spellings = [
        *(left + right[1] + right[0] + right[2:] for left, right in cuts[:-2]),
        *(left + letter + right for left, right in cuts for letter in letters),
        *(left + right[1:] for left, right in cuts[:-1]),
        *(left + letter + right[1:] for left, right in cuts[:-1] for letter in letters),
    ]
    return [spelling for spelling in dict.fromkeys(spellings) if spelling != word]
