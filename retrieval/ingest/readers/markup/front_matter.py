"""Reads the YAML or TOML fields at the top of a Markdown file."""

import re
import tomllib
from typing import Any, ClassVar

import yaml

from db_triggers.errors import first_line
from retrieval.ingest.document import MAX_ATTRIBUTES, MAX_DEPTH
from retrieval.ingest.readers.unparsed import LineError

_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(.*?)^(?:\1|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"""["']?\w[\w .-]*+["']?[ \t]*[:=]""")
_CONTINUATION = re.compile(r"[\s#\[\]{}-]|$")
_TITLE_FIELD = re.compile(r"^(title|entity_type)[ \t]*[:=]", re.MULTILINE)
# Python's TOML parser takes time and memory by the square of a key's depth.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}){{{MAX_DEPTH + 1}}}", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Leaves as text what YAML 1.1 would change: `NO`, `1.10`, `007`, `12:30` and dates."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "null": "~|null|",
    "bool": "[Tt]rue|TRUE|[Ff]alse|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]*[1-9]",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def split_front_matter(text: str) -> tuple[dict[Any, Any], str]:
    """The fields and the rest. Text between two horizontal rules is no front matter."""
    match = _FRONT_MATTER.match(text)
    if not match or not any(map(_FIELD.match, match[2].split("\n"))):
        return {}, text
    try:
        fields = _parse(match[2], is_toml=match[1] == "+++")
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        if match[1] == "---" and not _is_meant_as_fields(match[2]):
            return {}, text
        mark = getattr(error, "problem_mark", None)
        line = text.count("\n", 0, match.start(2)) + 1 + (mark.line if mark else 0)
        cause = getattr(error, "problem", None) or first_line(error)
        remedy = "try quoting the value" if mark else "correct it"
        raise LineError(line, f"The front matter is invalid ({cause}); {remedy}.") from None
    return (fields, text[match.end() :]) if isinstance(fields, dict) else ({}, text)


def _parse(source: str, *, is_toml: bool) -> object:
    if len(source) > MAX_ATTRIBUTES:
        raise ValueError(f"it has over {MAX_ATTRIBUTES:,} characters")
    if is_toml and _DEEP_KEY.search(source):
        raise ValueError(f"a key nests more than {MAX_DEPTH} deep")
    return tomllib.loads(source) if is_toml else yaml.load(source, _Loader)


def _is_meant_as_fields(source: str) -> bool:
    """A letterhead has lines such as `Phone: 123` too, but among lines that are no fields."""
    lines = source.split("\n")
    return bool(_TITLE_FIELD.search(source)) or all(
        _FIELD.match(line) or _CONTINUATION.match(line) for line in lines
    )
