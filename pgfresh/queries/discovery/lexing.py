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
# What tracers send: a comment before or after text whose quotes are all plain. `_tokens` takes far longer.
_TAG = r"/\* (?!\+) (?: [^*/%]++ | %% | \*(?!/) | /(?!\*) )*+ \*/"
_TAGGED = re.compile(
    rf"""\s*+ (?: {_TAG} \s*+ )*+
    (?P<text> (?: [^'"$/;-]++ | "[^"]*+" | '[^'\\]*+' | \$(?=[0-9]) | /(?!\*) | -(?!-) )*+ )
    (?: {_TAG} \s*+ )*+ (?P<end> ;? ) \s*+""",
    re.VERBOSE | re.ASCII,
)
# PgCat, PgDog and other proxies choose a server by a comment such as /* shard_id: 2 */.
_ROUTE = re.compile(r"shard\w*+\s*+:(?!:)", re.IGNORECASE)
_BLANKS = " \t\n\r\f\v"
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


def without_comments(sql: str) -> str:
    """The same object if it has none. Those stay that a planner, a proxy or a driver may act on."""
    if ("/*" not in sql and "--" not in sql) or ("shard" in sql.lower() and _ROUTE.search(sql)):
        return sql
    if tagged := _TAGGED.fullmatch(sql):
        bare = tagged["text"].rstrip(_BLANKS) + tagged["end"]
        return sql if bare == sql else bare
    parts, position = [], 0
    for kind, start, end in spans(sql):
        if kind == "unclosed":
            return sql
        text = sql[start:end]
        is_comment = kind == "blank" and text.startswith(("/*", "--"))
        if is_comment and not text.startswith("/*+") and "%" not in text.replace("%%", ""):
            parts.append(sql[position:start])
            position = end
    return " ".join([*parts, sql[position:]]).strip(_BLANKS) if parts else sql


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
    for kind, start, end in spans(sql):
        if kind == "dollar":
            quote = sql.index("$", start + 1) + 1 - start
            yield "string", f"'{sql[start + quote : end - quote]}'"
        else:
            yield kind, sql[start:end]


def spans(sql: str) -> Iterator[tuple[str, int, int]]:
    """Each token's kind, start and end."""
    position = 0
    while match := _TOKEN.match(sql, position):
        kind, position = match.lastgroup or "", match.end()
        if kind == "comment":
            kind, position = "blank", _end_of_comment(sql, position)
        elif kind == "dollar":
            end = sql.find(match[0], position)
            position = end + len(match[0]) if end >= 0 else -1
        if kind == "unclosed" or position < 0:
            yield "unclosed", 0, 0
            return
        yield kind, match.start(), position


def _end_of_comment(sql: str, position: int) -> int:
    depth = 1
    for mark in _COMMENT_MARK.finditer(sql, position):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return mark.end()
    return -1
