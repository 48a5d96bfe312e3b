"""Makes spellings equal that differ only in case or accents, as `kb_lower` and `kb_unaccent` do in SQL."""

import re
import unicodedata

_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]+")
_UNDIVIDED = str.maketrans(dict(zip("øłđðħı", "olddhi", strict=True)) | {"æ": "ae", "œ": "oe"})


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Cyrillic й is a letter of its own, though Unicode takes it apart.
    apart = unicodedata.normalize("NFKD", text).casefold().replace("\u0438\u0306", "\u0439")
    return unicodedata.normalize("NFC", _MARKS.sub("", apart)).translate(_UNDIVIDED)
