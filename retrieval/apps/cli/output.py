"""What only search's commands show: traces, lists of problems and progress."""

import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from tqdm import tqdm

from pgfresh.cli.output import count, one_line, show, tell
from retrieval.outcome import Step


def show_trace(steps: Iterable[Step]) -> None:
    show("\nTrace")
    for step in steps:
        show(f"   {step.stage:<11} {one_line(step.detail)}")


def tell_problems(listed: Sequence[object], total: int) -> None:
    for problem in listed:
        tell(str(problem))
    if total > len(listed):
        tell(f"And {count(total - len(listed), 'more problem')}.")


def progress_bar(label: str, total: int, unit: str) -> "tqdm[NoReturn]":
    """On a terminal it appears at once. In a log, it writes a line now and then."""
    patience = 0.1 if sys.stderr.isatty() else 5.0
    return tqdm(
        desc=label,
        total=total,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=patience,
        delay=patience,
        leave=False,
    )
