"""What can be told from a statement's text alone."""

import re
from collections.abc import Iterator
from typing import Literal

_LETTER = r"A-Za-z_\x80-\U0010ffff"
_TOKEN = re.compile(
    rf"""
      (?P<blank> [ \t\n\r\f\v]+ | --[^\n\r]* )
    | (?P<comment> /\* )
    | (?P<string> [eE]'(?: [^'\\]++ | \\. | '' | '(?:[ \t\f]|--[^\n\r]*+)*+[\n\r](?:\s|--[^\n\r]*+)*+' )*+'
                | '(?: [^']++ | '' )*+' )
    | (?P<name> "(?: [^"]++ | "" )*+" )
    | (?P<dollar> \$(?: [{_LETTER}][{_LETTER}0-9]*+ )?\$ )
    | (?P<unclosed> [eE]?' | " )
    | (?P<word> [{_LETTER}][{_LETTER}0-9$]*+ )
    | (?P<symbol> . )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NAME_BYTES = 63
_COMMENT_MARK = re.compile(r"/\*|\*/")
_READS = frozenset({"select", "with", "values", "table", "("})
_TRANSACTIONS = frozenset({"begin", "start", "commit", "end", "rollback", "abort", "savepoint", "release"})


def first_look(sql: str) -> Literal["read", "transaction", "other"]:
    """Sort a statement with no I/O. A "read" may still write: only `discover` can tell."""
    tokens = (token for token in _tokens(sql) if token[0] != "blank")
    first = next(tokens, ("", ""))[1].lower()
    if first in _READS:
        return "read" if ";" not in sql or _is_one_statement(tokens) else "other"
    if first in _TRANSACTIONS:
        rest = list(tokens)
        # Only COMMIT PREPARED and ROLLBACK PREPARED take a string, and they end another transaction.
        plain = all(kind in ("word", "name") or text in (",", ";") for kind, text in rest)
        return "transaction" if plain and _is_one_statement(iter(rest)) else "other"
    return "other"


def _is_one_statement(tokens: Iterator[tuple[str, str]]) -> bool:
    ended = False
    for kind, text in tokens:
        if kind == "unclosed" or (ended and text != ";"):
            return False
        ended = text == ";"
    return True


def strings(sql: str) -> list[str]:
    """The text inside each string's quotes. Escapes are not undone, but continued strings are joined."""
    found: list[list[str]] = []
    continues = False
    for kind, text in _tokens(sql):
        if kind == "string":
            if not continues:
                found.append([])
            found[-1].append(text.lstrip("eE")[1:-1])
        if kind != "blank":
            continues = kind == "string"
    return ["".join(parts) for parts in found]


def placeholders_in(sql: str) -> int:
    """How many of $1, $2 and so on stand by themselves, outside strings, names and comments."""
    return sum(token == ("symbol", "$") for token in _tokens(sql))


def names_in(sql: str) -> set[str]:
    """Each word and quoted name, as the catalog would spell it."""
    return {identifier(text) for kind, text in set(_tokens(sql)) if kind in ("word", "name")}


def identifier(text: str) -> str:
    name = text[1:-1].replace('""', '"').encode() if text.startswith('"') else text.encode().lower()
    return name[:_NAME_BYTES].decode(errors="ignore")


def _tokens(sql: str) -> Iterator[tuple[str, str]]:
    position = 0
    while match := _TOKEN.match(sql, position):
        kind, text, position = match.lastgroup or "", match[0], match.end()
        if kind == "comment":
            position = _end_of_comment(sql, position)
            kind = "blank"
        elif kind == "dollar":
            end = sql.find(text, position)
            kind, text, position = "string", f"'{sql[position:end]}'", end + len(text) if end >= 0 else -1
        if kind == "unclosed" or position < 0:
            yield "unclosed", ""
            return
        yield kind, text


def _end_of_comment(sql: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return -1
