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


class Folded(NamedTuple):
    """`a IN ($1, $2, $3) AND b = $4` becomes `a IN ($1, $1) AND b = $2`, with the slots `0:3` and `3`."""

    sql: str
    slots: tuple[int | slice, ...]
    """For each parameter, which of the original statement's values it stands for."""
    layout: str
    """The slots as text, for keys."""
    arity: int
    """How many values the original takes."""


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
    numbers: dict[int | tuple[int, ...], int] = {}

    def placeholder(slot: int | tuple[int, ...]) -> str:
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
    slots = tuple(slot if isinstance(slot, int) else _as_slice(slot) for slot in numbers)
    indexes = [index for slot in numbers for index in ([slot] if isinstance(slot, int) else slot)]
    # PostgreSQL infers one type for all the uses of a parameter, so those must stay one parameter.
    is_split = len(indexes) > len(set(indexes))
    is_in_a_string = placeholders_in(folded) != len(_NUMBERED.findall(folded))
    if is_split or is_in_a_string or None in slots:
        return None
    return Folded(folded, tuple(s for s in slots if s is not None), repr(slots), max(indexes, default=-1) + 1)


def _as_slice(indexes: tuple[int, ...]) -> slice | None:
    """A list's values come evenly spaced, unless someone numbered them by hand."""
    start, stop, step = indexes[0], indexes[-1] + 1, max(1, indexes[:2][-1] - indexes[0])
    return slice(start, stop, step) if indexes == tuple(range(start, stop, step)) else None
