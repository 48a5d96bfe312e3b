"""Who may ask: whoever has a bearer token or, if there are none, programs on this machine. No I/O."""

import hashlib
import ipaddress
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from db_triggers.errors import InputError
from retrieval.filters import Filters

TOKEN_VARIABLE = "PGFRESH_TOKEN"
SENDABLE = re.compile(r"[!-~]+")

_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d*)?")


class Refusal(NamedTuple):
    status: int
    message: str


class Caller(NamedTuple):
    pin: Filters | None
    """What its token is pinned to."""


UNPINNED = Caller(None)
CLOSED_TO_PINNED = Refusal(403, "This token is pinned to a filter, and can only search, read and list.")
NO_TOKEN = Refusal(401, "The Authorization header must be 'Bearer', a space and the server's token.")
FOREIGN_HOST = Refusal(
    403, f"The Host header must be localhost or a loopback address, unless the server has a {TOKEN_VARIABLE}."
)


def is_loopback(host: str) -> bool:
    """Whether `host` is loopback. Host names are not resolved, since DNS could change its answer."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(host: str, token: str | None, *, pinned_tokens: bool = False) -> None:
    if token and not SENDABLE.fullmatch(token):
        raise InputError(f"{TOKEN_VARIABLE} cannot be sent in a header. Use printable ASCII, with no spaces.")
    if not token and not pinned_tokens and not is_loopback(host):
        raise InputError(
            f"--host {host!r} would let other machines read the knowledge base. "
            f"Set {TOKEN_VARIABLE} in the environment to a secret that clients send as a bearer token."
        )


class Access:
    def __init__(self, token: str | None, pinned: Mapping[str, Filters] | None = None) -> None:
        # Even with no pinned token left: revoking the last one must not open the server.
        self.needs_token = bool(token) or pinned is not None
        # Digests are looked up, so that the time taken gives away nothing of a token, not even its length.
        self._callers = {_digest(secret.encode()): Caller(pin) for secret, pin in (pinned or {}).items()}
        if token:
            self._callers[_digest(token.encode())] = UNPINNED

    def identify(self, headers: Iterable[tuple[bytes, bytes]]) -> Caller | Refusal:
        if not self.needs_token:
            # A web page can point its own name at 127.0.0.1, but the browser still sends that name.
            for name, value in headers:
                if name == b"host" and not _names_loopback(value):
                    return FOREIGN_HOST
            return UNPINNED
        scheme, _, given = dict(headers).get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            return NO_TOKEN
        return self._callers.get(_digest(given.strip()), NO_TOKEN)


def _digest(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


@lru_cache(maxsize=16)
def _names_loopback(header: bytes) -> bool:
    parts = _HOST_AND_PORT.fullmatch(header.decode("latin-1"))
    return parts is not None and is_loopback(parts[1] or parts[2] or "")
