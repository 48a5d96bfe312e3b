"""The outline that Markdown and HTML are both reduced to."""

from typing import NamedTuple

# Anything longer is prose that was marked up as a heading, and would crowd every chunk under it.
MAX_HEADING = 300


class Section(NamedTuple):
    """The text from one heading to the next. Level 0 is what comes before the first."""

    level: int
    heading: str
    body: str
