"""Writes a spreadsheet's value as its cell shows it, but with ISO dates and no separators of thousands."""

import datetime
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache

_PART = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|([0#?][0#?,.]*|\.[0#?]+)|(.)')
_GENERAL = re.compile(r'^((?:"[^"]*"|\\.)*)General', re.IGNORECASE)
# A postcode, a telephone number or the like, whose leading zeros only the format holds.
_CODE = re.compile(r"\(?0+(?:[() -]+0+)+")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: object, number_format: str | None) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, number_format or "General")
        case datetime.datetime() if value.time() == datetime.time():
            return value.date().isoformat()
        case datetime.datetime():
            return value.isoformat(" ", "seconds")
        case datetime.timedelta():
            minutes, seconds = divmod(round(value.total_seconds()), 60)
            return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value).strip()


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
    # A fraction, an exponent or a scale of thousands is left as the plain number.
    if len(patterns) != 1 or patterns[0].endswith(",") or len(patterns[0]) > 40:
        return None
    return texts[0], patterns[0].replace(",", ""), texts[1], is_percent
