"""Writes in plain text what has its meaning in its looks: raised and lowered text, and fonts of symbols.

A reader puts `RAISED` or `LOWERED` around such text, piece by piece, and calls `with_scripts` on the whole.
"""

import re

# Unicode keeps these codes for use within a program.
RAISED = "\ufdd0", "\ufdd1"
LOWERED = "\ufdd2", "\ufdd3"
UNKNOWN = "\ufffd"
"""Stands for a character that a file shows but does not name."""

_MARK = re.compile("[\ufdd0-\ufdd3]")
_SCRIPT = re.compile("([\ufdd0\ufdd2])([^\ufdd0-\ufdd3]*+)[\ufdd1\ufdd3]")
_MAX_NESTING = 5
_ONE_TERM = re.compile(r"[-−+]?(\d+(\.\d+)?|\S)|\[[^\[\]]*\]")
_IN_BRACKETS = re.compile(r"\((?:[^()]|\([^()]*\))*+\)")
_ORDINAL_ENDINGS = ("st", "nd", "rd", "th", "er", "ère", "ème")

# By the code that each glyph has in its font.
_SYMBOL = (
    " !∀#∃%&∋()∗+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼",
    "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪\ufffd⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭",
)
_FONTS = {
    "symbol": dict(enumerate(_SYMBOL[0], 0x20)) | dict(enumerate(_SYMBOL[1], 0xA0)),
    "wingdings": dict(zip(b" JLlnoqv\x9f\xa7\xa8\xd8", " ☺☹•▪☐☐••▪☐•", strict=True))
    | dict(zip(b"\xdf\xe0\xe1\xe2\xe7\xe8\xe9\xea\xfb\xfc\xfd\xfe", "←→↑↓←→↑↓✗✓☒☑", strict=True)),
}
_FONT_NAME = re.compile(r"(?:[A-Z]{6}\+)?(symbol|wingdings)(?:mt|ps)?(?:[-,].*)?", re.IGNORECASE)
_FONTS_OWN = re.compile("[\uf020-\uf0ff]")


def bracketed(text: str) -> str:
    return text if _IN_BRACKETS.fullmatch(text) else f"({text})"


def grouped(text: str) -> str:
    """In brackets, unless it is one term."""
    return text if _ONE_TERM.fullmatch(text) else bracketed(text)


def with_scripts(text: str) -> str:
    """Ten to the power of minus three becomes `10^-3`, and not `10-3`."""
    if not _MARK.search(text):
        return text
    for start, end in RAISED, LOWERED:
        text = text.replace(end + start, "")
    for _ in range(_MAX_NESTING):
        text = _SCRIPT.sub(_script, text)
    return _MARK.sub("", text)


def _script(match: re.Match[str]) -> str:
    text, term = match[2], match[2].strip()
    before, after = (
        match.string[match.start() - 1 : match.start()],
        match.string[match.end() : match.end() + 1],
    )
    is_small_print = not before.strip() and " " in term
    if is_small_print or not any(map(str.isalnum, term)) or (before.isdigit() and term in _ORDINAL_ENDINGS):
        return text
    space = text[len(text.rstrip()) :]
    if match[1] == RAISED[0]:
        return f"^{grouped(term)}{space or ' ' * after.isalnum()}"
    # People search for H2O, so lowered text is marked only where it would join a number or a sum.
    is_plain = not before.strip() or (term.isalnum() and not before.isdigit())
    return (term if is_plain else f"_{grouped(term)}") + (space or " " * after.isdigit())


def is_symbol_font(font: str) -> bool:
    return bool(_FONT_NAME.fullmatch(font))


def symbol(font: str, code: int) -> str:
    """What a font of symbols draws for a code. Files give the code as it is, or moved up by 0xF000."""
    name = _FONT_NAME.fullmatch(font)
    return _FONTS[name[1].lower()].get(code & 0xFF, UNKNOWN) if name else UNKNOWN


def with_symbols(text: str, font: str) -> str:
    """For text whose characters from U+F020 to U+F0FF are drawn in that font."""
    return _FONTS_OWN.sub(lambda match: symbol(font, ord(match[0])), text)
