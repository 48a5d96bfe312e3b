"""Puts the boxes of a slide into the order in which a person reads them."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

from retrieval.ingest.outline import Block

# A box's frame often reaches a little into its neighbour's, though their texts stay apart.
_PADDING = 0.1


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    blocks: Sequence[Block]


def in_reading_order(boxes: Sequence[Box]) -> list[Box]:
    """Cuts the slide into columns or rows along its empty stretches, and then each of those in turn."""
    columns, rows = _columns(boxes), _apart(boxes, lambda box: (box.top, box.height))
    if len(columns) > 1:
        # Columns that each have a heading are alike across the slide; labels beside their values, down it.
        parts = rows if len(rows) > 1 and _variety(columns) <= _variety(rows) else columns
    else:
        parts = _sections(rows)
    if len(parts) < 2:
        return sorted(boxes, key=lambda box: (box.top, box.left))
    return [box for part in parts for box in in_reading_order(part)]


def _sections(rows: Sequence[list[Box]]) -> list[list[Box]]:
    """Rows that share their columns stay together, apart from a box that spans those columns."""
    sections: list[list[Box]] = []
    for row in rows:
        if sections and 1 < len(_columns(sections[-1])) <= len(_columns(sections[-1] + row)):
            sections[-1] += row
        else:
            sections.append(list(row))
    return sections


def _columns(boxes: Sequence[Box]) -> list[list[Box]]:
    return _apart(boxes, lambda box: (box.left, box.width))


def _apart(boxes: Sequence[Box], extent: Callable[[Box], tuple[int, int]]) -> list[list[Box]]:
    """The groups that have empty space between them, along one axis."""

    def span(box: Box) -> tuple[float, float]:
        start, length = extent(box)
        return start + length * _PADDING, start + length * (1 - _PADDING)

    groups: list[list[Box]] = []
    reach = -math.inf
    for box in sorted(boxes, key=span):
        start, end = span(box)
        if start > reach:
            groups.append([])
        groups[-1].append(box)
        reach = max(reach, end)
    return groups


def _variety(groups: Sequence[Sequence[Box]]) -> float:
    """How much the boxes within a group differ, in their size and in the length of their text."""

    def measures(box: Box) -> tuple[int, int, int]:
        return box.width, box.height, sum(len(block.text) for block in box.blocks)

    return fmean(
        pstdev(math.log(max(value, 1)) for value in values)
        for group in groups
        for values in zip(*map(measures, group), strict=True)
    )
