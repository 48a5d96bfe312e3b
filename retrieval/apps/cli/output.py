"""Writes results to stdout and all else to stderr. Stored text never controls the terminal."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import click
from tqdm import tqdm

from retrieval.outcome import Step

DATABASE_HELP = "The database. Default: DATABASE_URL, else a private local server."
# What a shell reports for a program that SIGPIPE ended.
PIPE_CLOSED = 141

# Escape sequences, and the marks that make text read in another order than it is stored.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    return _UNSAFE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return " ".join(text.split())


def show(text: str = "") -> None:
    try:
        click.echo(safe(text))
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.
        sys.exit(PIPE_CLOSED)


def tell(text: str) -> None:
    tqdm.write(safe(one_line(text)), file=sys.stderr)


def show_json(document: Any) -> None:
    text = json.dumps(document, default=str, ensure_ascii="utf" not in (sys.stdout.encoding or "").lower())
    show(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def result(as_json: bool, document: Any, text: str) -> None:
    if as_json:
        show_json(document)
    else:
        show(text)


def show_trace(steps: Iterable[Step]) -> None:
    show("\nTrace")
    for step in steps:
        show(f"   {step.stage:<11} {one_line(step.detail)}")


def tell_problems(listed: Sequence[object], total: int) -> None:
    for problem in listed:
        tell(str(problem))
    if total > len(listed):
        tell(f"And {count(total - len(listed), 'more problem')}.")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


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


class LogToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())
