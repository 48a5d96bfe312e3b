"""Makes parameters mean what literals did, for a driver that writes values into the statement. No I/O.

Discovery must not show the server any value. But PostgreSQL accepts a literal in some places where it
would reject a parameter, with an ERROR in its log. Each function takes a statement with $1, $2 and so on.
"""

import re
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from pgfresh.queries.discovery.lexing import spans

_NUMBER = re.compile(r"[0-9]+")
_TIME_TYPES = frozenset("date time timestamp timestamptz interval".split())
_MAY_HAVE_TYPED_LITERAL = re.compile(rf"\b(?:{'|'.join(_TIME_TYPES)})\s+\$", re.IGNORECASE)
_GROUPS = re.compile(r"\b(?:group\s+by|distinct)\b", re.IGNORECASE)
# These take arguments of any type, so they give a parameter none.
_UNTYPED_CALLS = frozenset(
    """concat concat_ws count format json_build_array json_build_object json_object_agg jsonb_build_array
    jsonb_build_object jsonb_object_agg num_nonnulls num_nulls pg_column_size""".split()
)
_OPERATOR_SIGNS = frozenset("+-*/<>=~!@#%^&|?:")


class _Token(NamedTuple):
    text: str
    """In lower case if it is a word, and "$" for a parameter."""
    start: int
    end: int
    parameter: int | None = None


def with_casts(sql: str) -> str:
    """`INTERVAL $1` is no valid syntax, so it becomes `CAST($1 AS interval)`."""
    if not _MAY_HAVE_TYPED_LITERAL.search(sql):
        return sql
    tokens = _tokens(sql)
    for kind, value in reversed(list(pairwise(tokens))):
        if value.parameter is not None and kind.text in _TIME_TYPES:
            sql = f"{sql[: kind.start]}CAST(${value.parameter + 1} AS {kind.text}){sql[value.end :]}"
    return sql


def text_by_default(sql: str) -> set[int]:
    """The parameters that stand where nothing gives them a type. A string literal is text there."""
    tokens, found = _tokens(sql), set()
    texts, calls = ["", *(token.text for token in tokens), "", ""], [""]
    for position, token in enumerate(tokens):
        before, _, after, then = texts[position : position + 4]
        if token.text in ("(", "["):
            calls.append(before if token.text == "(" else "")
        elif token.text in (")", "]") and len(calls) > 1:
            calls.pop()
        elif token.parameter is not None:
            is_argument = calls[-1] in _UNTYPED_CALLS and before in ("(", ",") and after in (")", ",")
            if is_argument or (after == "is" and then in ("null", "not") and before not in _OPERATOR_SIGNS):
                found.add(token.parameter)
    return found


def lookalikes(sql: str) -> tuple[tuple[int, ...], ...]:
    """Groups of parameters that may be one expression written twice, as under SELECT and under GROUP BY.

    PostgreSQL takes the two for the same only if they have the same parameter. Those with other
    surroundings are kept apart, since one parameter cannot have two types.
    """
    if not _GROUPS.search(sql):
        return ()
    groups: dict[Hashable, list[int]] = {}
    for surroundings, parameter in _surroundings(_tokens(sql)):
        groups.setdefault(surroundings, []).append(parameter)
    return tuple(dict.fromkeys(tuple(group) for group in groups.values() if len(group) > 1))


def _surroundings(tokens: list[_Token]) -> Iterator[tuple[Hashable, int]]:
    before, place = ("", ""), 0  # the last two tokens that are no part of a list of values
    for position, token in enumerate(tokens):
        if token.parameter is not None:
            place += 1
            yield (before, place), token.parameter
            after = tuple(each.text for each in tokens[position + 1 : position + 4])
            if after and after[0] in _OPERATOR_SIGNS:
                yield after[: 3 if after[1:2] and after[1] in _OPERATOR_SIGNS else 2], token.parameter
        elif token.text != ",":
            before, place = (before[1], token.text), 0


def renumbered(sql: str, numbers: list[int]) -> str:
    """`numbers` has each parameter's new one, counting from 0."""
    for token in reversed(_tokens(sql)):
        if token.parameter is not None:
            sql = f"{sql[: token.start]}${numbers[token.parameter] + 1}{sql[token.end :]}"
    return sql


def _tokens(sql: str) -> list[_Token]:
    tokens: list[_Token] = []
    for kind, start, end in spans(sql):
        if kind == "blank" or (tokens and start < tokens[-1].end):
            continue
        if sql[start:end] == "$" and (number := _NUMBER.match(sql, end)):
            tokens.append(_Token("$", start, number.end(), int(number[0]) - 1))
        else:
            tokens.append(_Token(sql[start:end].lower() if kind == "word" else sql[start:end], start, end))
    return tokens
