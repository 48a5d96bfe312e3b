"""Makes one statement of all that differ only in the lengths of their IN lists. No I/O."""

import re
from typing import NamedTuple

from pgfresh.queries.discovery.lexing import placeholders_in

_NUMBERED = re.compile(r"\$([1-9][0-9]*)")
_CAST = r"""(?: :: [\w." ]++ (?: \([\d, ]++\) [\w." ]*+ )? (?: \[\] )*+ )?"""
_VALUE = rf"(?: \$[1-9][0-9]*+ | %s | %\([^)]++\)s ) {_CAST}"
_ELEMENT = re.compile(rf"{_VALUE} | \( \s*+ {_VALUE} (?: \s*+ , \s*+ {_VALUE} )*+ \s*+ \)", re.VERBOSE)
_LIST = rf"""(?P<start> \bIN \s*+ \( ) \s*+ (?P<first> {_ELEMENT.pattern} )
             (?: \s*+ , \s*+ (?: {_ELEMENT.pattern} ) )*+ \s*+ \)"""
_LISTS = re.compile(_LIST, re.VERBOSE | re.IGNORECASE)
_LISTS_AND_SCALARS = re.compile(rf"{_LIST} | {_NUMBERED.pattern}", re.VERBOSE | re.IGNORECASE)
_OTHER_USE_OF_IN = re.compile(r"\bposition\s*\(", re.IGNORECASE)

Slot = int | tuple[int, ...]
"""Where a parameter's value is among the original statement's, or all the values that it stands for."""


class Folded(NamedTuple):
    """`a IN ($1, $2, $3) AND b = $4` becomes `a IN ($1, $1) AND b = $2`, with slots `(0, 1, 2)` and `3`."""

    sql: str
    slots: tuple[Slot, ...]


def shortened(sql: str) -> str:
    """For the report, and with any driver's placeholders: `a IN (%s, ...)`."""
    return _LISTS.sub(r"\g<start>\g<first>, ...)", sql)


def identity(sql: str) -> str | None:
    """The same for each length of the statement's lists. `None` if it has none."""
    short = shortened(sql)
    return None if short == sql else _NUMBERED.sub("$", short)


def fold(sql: str) -> Folded | None:
    """For a statement with $1, $2 and so on. `None` if it has no list, or this could change its meaning."""
    if not _LISTS.search(sql) or _OTHER_USE_OF_IN.search(sql):
        return None
    numbers: dict[Slot, int] = {}

    def placeholder(slot: Slot) -> str:
        return f"${numbers.setdefault(slot, len(numbers) + 1)}"

    def scalar(found: re.Match[str]) -> str:
        return placeholder(int(found[0][1:]) - 1)

    def replace(found: re.Match[str]) -> str:
        elements = _ELEMENT.findall(found[0], len(found["start"] or ""))
        patterns = {_NUMBERED.sub("$", element).strip() for element in elements}
        if not found["start"] or "%" in found[0] or len(patterns) > 1:  # by now, %s is only text
            return _NUMBERED.sub(scalar, found[0])
        rows = [[int(number) - 1 for number in _NUMBERED.findall(element)] for element in elements]
        columns = zip(*rows, strict=True)
        element = _NUMBERED.sub(lambda _: placeholder(next(columns)), elements[0].strip())
        return f"{found['start']}{element}, {element})"

    folded = _LISTS_AND_SCALARS.sub(replace, sql)
    # PostgreSQL infers one type for all the uses of a parameter, so those must stay one parameter.
    indexes = [index for slot in numbers for index in ({slot} if isinstance(slot, int) else set(slot))]
    in_a_string = placeholders_in(folded) != len(_NUMBERED.findall(folded))
    return None if in_a_string or len(indexes) > len(set(indexes)) else Folded(folded, tuple(numbers))
