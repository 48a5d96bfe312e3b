"""Writes results to stdout and all else to stderr. Stored text never controls the terminal."""

import json
import logging
import os
import re
import sys
from typing import Any

import click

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
    # Where one of search's commands has loaded tqdm, the line must go above its progress bar.
    write = sys.modules["tqdm"].tqdm.write if sys.modules.get("tqdm") else print
    write(safe(one_line(text)), file=sys.stderr)


def show_json(document: Any) -> None:
    text = json.dumps(document, default=str, ensure_ascii="utf" not in (sys.stdout.encoding or "").lower())
    show(_UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text))


def result(as_json: bool, document: Any, text: str) -> None:
    if as_json:
        show_json(document)
    else:
        show(text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class LogToTerminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())
