"""Refuses a request that has too long a head or cannot be parsed, before uvicorn reads it.

Uvicorn's quick parser has no limit on headers, so one endless header would fill the memory before the
token was even looked at. Its other parser, h11, has a limit but takes five times as long for each request.
"""

import asyncio
import logging
from typing import Any, cast

import httptools
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from retrieval.request import MAX_QUERY_CHARACTERS

logger = logging.getLogger("pgfresh")

MAX_HEAD_BYTES = 128 * 1024

_REMEDY = (
    "This is not a valid HTTP request, or its URL or headers are too long. "
    f"Percent-encode q, and keep it to {MAX_QUERY_CHARACTERS:,} characters.\n"
)
_REFUSAL = (
    "HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain; charset=utf-8\r\n"
    f"content-length: {len(_REMEDY)}\r\nconnection: close\r\n\r\n{_REMEDY}"
).encode()


class _Head:
    """The callbacks of a parser that only measures each request's head, and checks its URL."""

    def __init__(self) -> None:
        self.size: int | None = None
        """While a head is arriving, its bytes since the read in which it began."""
        self._url = b""

    def on_message_begin(self) -> None:
        self.size, self._url = 0, b""

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_headers_complete(self) -> None:
        self.size = None
        httptools.parse_url(self._url)


class BoundedProtocol(asyncio.Protocol):
    """Stands in front of uvicorn's protocol, and speaks to it only as an asyncio transport would."""

    def __init__(self, **arguments: Any) -> None:
        self._uvicorn = AutoHTTPProtocol(**arguments)
        self._head = _Head()
        self._parser = httptools.HttpRequestParser(self._head)
        # As in uvicorn, a request that closes the connection is answered even if more bytes follow it.
        self._parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._uvicorn.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        if self._accepts(data):
            self._uvicorn.data_received(data)
        else:
            logger.warning("Invalid HTTP request received.")
            self._transport.write(_REFUSAL)
            self._transport.close()

    def _accepts(self, data: bytes) -> bool:
        if self._head.size is not None:
            if self._head.size > MAX_HEAD_BYTES:
                return False
            self._head.size += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade:
            return True  # uvicorn declines the upgrade, and answers in HTTP/1.1
        except httptools.HttpParserError:
            return False
        return True

    def eof_received(self) -> bool | None:
        return self._uvicorn.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._uvicorn.connection_lost(exc)

    def pause_writing(self) -> None:
        self._uvicorn.pause_writing()

    def resume_writing(self) -> None:
        self._uvicorn.resume_writing()
