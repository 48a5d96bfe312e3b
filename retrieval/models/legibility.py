"""Decides whether a tokenizer, and so the model behind it, can read a text.

An English model turns any two Chinese questions into much the same unknown tokens, and calls them identical.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

# WordPiece gives up on a whole word for one emoji that touches it, and tokenizers refuse lone surrogates.
_NOISE = re.compile("[\U0001f000-\U0001faff\u2600-\u27bf\u2b00-\u2bff\ufe0f\ud800-\udfff]+")
_SAMPLE_CHARACTERS = 2000

# A vocabulary that was trained on a script has thousands of its characters, or many of its syllables.
_MIN_PIECES = 1000
_MIN_LONG_PIECES = 100


def without_noise(text: str) -> str:
    return _NOISE.sub(" ", text)


class Legibility:
    """Measures texts with a `tokenizers.Tokenizer` that neither pads nor truncates."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._unknown_ids = {tokenizer.token_to_id(token) for token in ("[UNK]", "<unk>")}

    def length(self, text: str) -> int:
        return len(self._tokenizer.encode(text))

    def is_one_token(self, word: str) -> bool:
        """A vocabulary has the commonest words whole, and spells all others in pieces."""
        ids = self._tokenizer.encode(word, add_special_tokens=False).ids
        return len(ids) == 1 and ids[0] not in self._unknown_ids

    def can_read(self, text: str) -> bool:
        """False if more than half of the words are foreign to the vocabulary, or if nothing is written."""
        text = text.lstrip()[:_SAMPLE_CHARACTERS]
        if not any(character.isalnum() for character in text):
            return False
        if text.isascii():
            return True
        encoding = self._tokenizer.encode(text, add_special_tokens=False)
        words: defaultdict[int, list[bool]] = defaultdict(list)
        for token, word, (start, end) in zip(encoding.ids, encoding.word_ids, encoding.offsets, strict=True):
            for letter in filter(str.isalpha, text[start:end]):
                words[word].append(token in self._unknown_ids or not self._knows(letter))
        return not _mostly([_mostly(letters) for letters in words.values()])

    def _knows(self, letter: str) -> bool:
        return letter.isascii() or self._scripts is None or _script(letter) in self._scripts

    @cached_property
    def _scripts(self) -> frozenset[str] | None:
        # English WordPiece can spell Russian or Korean letter by letter, with no unknown token and no
        # meaning. Other vocabularies may be written in bytes, which say nothing about scripts.
        if type(self._tokenizer.model).__name__ != "WordPiece":
            return None
        return _trained_scripts(self._tokenizer.get_vocab())


def _trained_scripts(vocabulary: Iterable[str]) -> frozenset[str]:
    pieces = [piece for token in vocabulary if (piece := token.removeprefix("##")).isalpha()]
    every = Counter(_script(piece[0]) for piece in pieces)
    long = Counter(_script(piece[0]) for piece in pieces if len(piece) > 1)
    return frozenset(s for s in every if every[s] >= _MIN_PIECES or long[s] >= _MIN_LONG_PIECES)


@lru_cache(maxsize=4096)
def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]


def _mostly(flags: list[bool]) -> bool:
    return 2 * sum(flags) > len(flags)
