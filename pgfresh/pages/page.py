"""A stored response, and what HTTP says about storing and validating one. No I/O."""

import re
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.values.copies import Copy

Headers = Sequence[tuple[str, str]]

HIT = "pgfresh; hit"
# A 304 has none of these.
ABOUT_THE_BODY = ("content-type", "content-length", "content-encoding", "content-language")
# The entries of an environ that hold a server's sockets and streams.
SERVERS_OWN = ("wsgi.", "gunicorn.", "uwsgi.", "mod_wsgi.", "waitress.", "werkzeug.", "gevent.")

NOT_A_GET = Refusal("its request is not a GET with no body", label="method", passing=True)
STREAMS = Refusal("it streams its response", label="streaming")
SETS_COOKIE = Refusal("it sets a cookie", "Set it in middleware or a dependency.", "cookie")
CHANGES_SESSION = Refusal("it changes the session", label="session")
HAS_MESSAGES = Refusal("it shows or adds a message", label="message", passing=True)
DEFERS_WORK = Refusal(
    "it adds a background task or a callback, which a hit would skip",
    "Add that in middleware or a dependency.",
    "effect",
)
DENIED = Refusal("a permission denied access to an object", label="permission", passing=True)
_NO_STORE = Refusal("its response says no-store, or Vary: *", label="no-store", passing=True)

_TAG = re.compile(r'"[^"]*"|\*')


@dataclass(slots=True, eq=False)
class Page:
    parts: Sequence[bytes]
    """The body, cut where the visitor's CSRF token goes."""
    headers: Headers
    effects: Any = None
    """Plain data with which the framework's adapter does the rest of what the view did."""
    template: str | None = None
    left: Mapping[Name, object] = field(default_factory=dict)
    """The attributes that the view put on the request."""
    checked: Sequence[tuple[Any, Copy | None]] = ()
    """The objects that the visitor was allowed to see, each with its way to copy. A hit asks again."""
    body_digest: bytes = field(init=False)
    # The cache fills these in.
    proof: Any = None
    worth: int = 0

    def __post_init__(self) -> None:
        hashed = blake2b(repr(list(map(len, self.parts))).encode(), digest_size=16)
        for part in self.parts:
            hashed.update(part)
        self.body_digest = hashed.digest()

    def header(self, name: str) -> str:
        return ",".join(value for each, value in self.headers if each.lower() == name)

    def varies_on(self) -> list[str]:
        return [name.strip().lower() for name in self.header("vary").split(",") if name.strip()]

    def require_storable(self) -> None:
        if self.header("set-cookie"):
            raise RefusedError(SETS_COOKIE)
        if "no-store" in self.header("cache-control").lower() or "*" in self.varies_on():
            raise RefusedError(_NO_STORE)

    def etag(self, secret: str = "") -> str:
        """The same on every worker. With holes it depends on the visitor, and is weak."""
        if len(self.parts) == 1:
            return f'"{self.body_digest.hex()}"'
        return f'W/"{blake2b(self.body_digest + secret.encode(), digest_size=16).hexdigest()}"'


def is_plain_get(method: str | None, environ: Mapping[str, object]) -> bool:
    has_body = environ.get("CONTENT_LENGTH") not in (None, "", "0", 0) or "HTTP_TRANSFER_ENCODING" in environ
    return method == "GET" and not has_body


def require_success(status: int) -> None:
    if status != 200:
        raise RefusedError(Refusal(f"its status is {status}", label="status", passing=True))


def cut(body: bytes, tokens: Iterable[bytes]) -> list[bytes]:
    parts = [body]
    for token in tokens:
        parts = [piece for part in parts for piece in part.split(token)]
    return parts


def cache_status(refusal: Refusal | None) -> str:
    """For a response that was rendered, as RFC 9211 has it. Anyone can read it, so it has no names."""
    if refusal is None:
        return "pgfresh; fwd=miss; stored"
    if refusal is NOT_A_GET:
        return "pgfresh; fwd=method"
    reason = "miss" if refusal.label in ("unproven", "unshared") else "bypass"
    return f"pgfresh; fwd={reason}; detail={refusal.label}"


def etag_after_middleware(etag: str, body: bytes, sent: bytes, encoding: str | None) -> str | None:
    """The page's ETag, if it also stands for what middleware has made of its body."""
    if sent == body:
        return etag
    if encoding == "gzip" and sent[-8:] == struct.pack("<II", zlib.crc32(body), len(body)):  # its trailer
        return etag if etag.startswith("W/") else f"W/{etag}"
    return None


def is_known_to(if_none_match: str | None, etag: str) -> bool:
    known = _TAG.findall(if_none_match or "")
    return "*" in known or etag.removeprefix("W/") in known
