"""Who may ask: whoever has the bearer token or, without one, programs on this machine. No I/O."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from db_triggers.errors import InputError

TOKEN_VARIABLE = "PGFRESH_TOKEN"

_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d*)?")


class Refusal(NamedTuple):
    status: int
    message: str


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


def check_exposure(host: str, token: str | None) -> None:
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{TOKEN_VARIABLE} cannot be sent in a header. Use printable ASCII, with no spaces.")
    if not token and not is_loopback(host):
        raise InputError(
            f"--host {host!r} would let other machines read the knowledge base. "
            f"Set {TOKEN_VARIABLE} in the environment to a secret that clients send as a bearer token."
        )


class Access:
    def __init__(self, token: str | None) -> None:
        # Digests are compared, so that the time taken does not give away even the length.
        self._digest = hashlib.sha256(token.encode()).digest() if token else None

    def refusal(self, headers: Iterable[tuple[bytes, bytes]]) -> Refusal | None:
        if self._digest is None:
            # A web page can point its own name at 127.0.0.1, but the browser still sends that name.
            for name, value in headers:
                if name == b"host" and not _names_loopback(value):
                    return FOREIGN_HOST
            return None
        scheme, _, given = dict(headers).get(b"authorization", b"").partition(b" ")
        matches = hmac.compare_digest(hashlib.sha256(given.strip()).digest(), self._digest)
        return None if matches and scheme.lower() == b"bearer" else NO_TOKEN


@lru_cache(maxsize=16)
def _names_loopback(header: bytes) -> bool:
    parts = _HOST_AND_PORT.fullmatch(header.decode("latin-1"))
    return parts is not None and is_loopback(parts[1] or parts[2] or "")
