"""Options that name a table's columns and rows, which watches and sources share."""

import math
import re

import click

from db_triggers.errors import InputError
from db_triggers.watches import installation

_NULL_TEST = re.compile(r"(.+?)\s+is\s+null", re.IGNORECASE)
# SQL in --where is refused: read as a plain value, it would match no row and the watch would never fire.
_LOOKS_LIKE_SQL = re.compile(r"""^['"(]|['"]$|[,=]|\s(and|or)\s|^null$""", re.IGNORECASE)


def _a_number(_context: object, _option: object, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("nan is not a number of seconds.")
    return seconds


lock_timeout_option = click.option(
    "--lock-timeout",
    type=click.FloatRange(0.001, 3600),
    callback=_a_number,
    default=installation.LOCK_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    help="Give up if the table stays locked this long.",
)


def column_name(name: str) -> str:
    name = name.strip()
    return name[1:-1].replace('""', '"') if len(name) > 2 and name[0] == name[-1] == '"' else name


def parse_where(tests: tuple[str, ...]) -> dict[str, list[str | None]]:
    where: dict[str, list[str | None]] = {}
    for test in tests:
        column, equals, value = (part.strip() for part in test.partition("="))
        if not equals and (null := _NULL_TEST.fullmatch(column)):
            where.setdefault(column_name(null[1]), []).append(None)
        elif equals and column and column[-1] not in "<>!" and not _LOOKS_LIKE_SQL.search(value):
            where.setdefault(column_name(column), []).append(value)
        else:
            raise InputError(
                f"--where {test!r} is not COLUMN=VALUE, unquoted, or 'COLUMN IS NULL'. Repeat --where for "
                "several; for a value with quotes, commas or =, use where= in Python."
            )
    return where


def column_names(groups: tuple[str, ...]) -> list[str]:
    """From an option that may be repeated, or hold several with commas between them."""
    return [column_name(name) for group in groups for name in group.split(",")]
