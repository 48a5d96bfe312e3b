"""Writes a spreadsheet's value as its cell shows it, but with ISO dates and no separators of thousands."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.styles.numbers import is_date_format
from openpyxl.utils.datetime import from_excel

from retrieval.ingest.readers.notation import LOWERED, RAISED, with_scripts

_PART = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([0#?][0#?,.]*|\.[0#?]+)|(.)')
_GENERAL = re.compile(r'^((?:"[^"]*"|\\.)*)General', re.IGNORECASE)
# A postcode, a telephone number or the like, whose leading zeros only the format holds.
_CODE = re.compile(r"\(?0+(?:[() -]+0+)+")
# A format that depends on the value, as in `[<1]0%;0`.
_CONDITION = re.compile(r"\[[<>=]")
# Digits that are scaled by thousands, grouped by full stops, or very many.
_UNUSUAL = re.compile(r",$|,\.|\..*\.|.{41}")
# How a workbook stores a line break's carriage return, and other control characters.
_ESCAPE = re.compile("_x(00[01][0-9A-F])_")
_HALF_SECOND = datetime.timedelta(seconds=0.5)
_LAST_SECOND = datetime.datetime.max.replace(microsecond=0)  # noqa: DTZ901
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: object, number_format: str | None) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, number_format or "General")
        case datetime.datetime():
            if not _shows_milliseconds(number_format):
                value = (min(value, _LAST_SECOND) + _HALF_SECOND).replace(microsecond=0)
            return value.isoformat(" ", "milliseconds").removesuffix(".000").removesuffix(" 00:00:00")
        case datetime.timedelta():
            length = round(abs(value.total_seconds()), 3 * _shows_milliseconds(number_format))
            minutes, seconds = divmod(length, 60)
            clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
            return "-" * (value.days < 0) + clock
        case CellRichText():
            value = with_scripts("".join(map(_with_looks, value))).replace("~~~~", "")
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), str(value)).strip()


def shown_number(stored: str, number_format: str) -> str:
    """For a chart's value, which is stored as text, and a date as a count of days."""
    try:
        number = float(stored)
        return shown(from_excel(number) if is_date_format(number_format) else number, number_format)
    except (ValueError, OverflowError):
        return stored


def _shows_milliseconds(number_format: str | None) -> bool:
    return ".0" in (number_format or "")


def _with_looks(piece: str | TextBlock) -> str:
    if isinstance(piece, str):
        return piece
    text = f"~~{piece.text}~~" if piece.font.strike and piece.text.strip() else piece.text
    return text.join({"superscript": RAISED, "subscript": LOWERED}.get(piece.font.vertAlign or "", ("", "")))


def _number(value: float, number_format: str) -> str:
    # Excel shows 15 digits, which hides the error in a sum such as 0.1 + 0.2.
    plain = str(value) if isinstance(value, int) else f"{value:.15g}"
    if plain.isdecimal() and _CODE.fullmatch(mask := re.sub(r'[\\"]', "", number_format)):
        return _in_mask(plain, mask)
    number_format = (
        _GENERAL.sub(r"\g<1>0.###############", number_format) if number_format != "General" else ""
    )
    if not (parts := _parts(number_format)) or not (number := Decimal(plain)).is_finite():
        return plain
    before, digits, after, is_percent = parts
    whole, _, fraction = digits.partition(".")
    rounded = _EXACT.quantize(abs(number) * (100 if is_percent else 1), Decimal(1).scaleb(-len(fraction)))
    first, _, rest = f"{rounded:f}".partition(".")
    rest = rest.rstrip("0").ljust(fraction.count("0"), "0")
    text = first.zfill(whole.count("0")) + (f".{rest}" if rest else "")
    return ("-" if number < 0 else "") + f"{before}{text}{after}".strip()


def _in_mask(digits: str, mask: str) -> str:
    places = mask.count("0")
    digits = digits.zfill(places)
    first = len(digits) - places + 1  # The first place takes the digits that have none.
    return mask.replace("0", "{}").format(digits[:first], *digits[first:])


@lru_cache(maxsize=1000)
def _parts(number_format: str) -> tuple[str, str, str, bool] | None:
    """The text before the digits, their pattern, the text after them, and whether it is a percentage."""
    texts, patterns, is_percent = [""], [], False
    for quoted, escaped, currency, digits, other in _PART.findall(number_format):
        if other == ";":
            break
        if digits:
            patterns.append(digits)
            texts.append("")
        texts[-1] += quoted + escaped + currency + other
        is_percent |= other == "%"
    # A fraction, an exponent and the like are left as the plain number.
    if len(patterns) != 1 or _UNUSUAL.search(patterns[0]) or _CONDITION.search(number_format):
        return None
    return texts[0], patterns[0].replace(",", ""), texts[1], is_percent
