"""The file of pinned tokens. Messages give a token's number, so that none reaches a log."""

import json
from pathlib import Path
from typing import Any

from db_triggers.errors import InputError
from retrieval.apps.http.access import SENDABLE, TOKEN_VARIABLE
from retrieval.filters import Filters
from retrieval.pins import Pin

# Also catches a tenant's name that stands where its token should.
MIN_TOKEN_CHARACTERS = 16
_SHAPE = '{"TOKEN": {"tenant": "acme"}}'


class TokenFile:
    """A JSON object with the filters of each token. It is read at once, and again by `read`."""

    def __init__(self, path: Path, unpinned_token: str | None) -> None:
        self._path = path
        self._unpinned_token = unpinned_token
        self.read()

    def read(self) -> None:
        try:
            self.pins = self._checked(json.loads(self._path.read_bytes(), object_pairs_hook=_unique))
        except OSError as error:
            raise InputError(f"{self._path} cannot be read ({error.strerror}). Correct --tokens.") from None
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self._path} is not JSON ({error}). Write it as {_SHAPE}.") from None

    def _checked(self, pins: object) -> dict[str, Filters]:
        if not isinstance(pins, dict):
            raise InputError(f"It must hold one object, such as {_SHAPE}.")
        for number, (token, filters) in enumerate(pins.items(), 1):
            if len(token) < MIN_TOKEN_CHARACTERS or not SENDABLE.fullmatch(token):
                raise InputError(
                    f"Token {number} must have at least {MIN_TOKEN_CHARACTERS} printable ASCII characters "
                    f"and no spaces. Make one with `openssl rand -hex 32`, and write it as {_SHAPE}."
                )
            if token == self._unpinned_token:
                raise InputError(f"Token {number} is also {TOKEN_VARIABLE}, which is not pinned. Change one.")
            if not isinstance(filters, dict):
                raise InputError(f"Token {number} needs an object of filters, as in {_SHAPE}.")
            try:
                Pin.parse(filters)
            except InputError as error:
                raise InputError(f"Token {number}: {error}") from None
        return pins


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's readers keep the last of two equal names, which could hand a token to another tenant."""
    found: dict[str, Any] = {}
    for number, (name, value) in enumerate(pairs, 1):
        if name in found:
            raise InputError(f"Entry {number} of an object repeats a token or a filter's name. Give it once.")
        found[name] = value
    return found
