"""Puts a limit on a request's head, which uvicorn's quick parser lacks.

One endless header would otherwise fill the memory before the token was even looked at. Uvicorn's other
parser, h11, has a limit but takes five times as long for each request.
"""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from retrieval.request import MAX_QUERY_CHARACTERS

MAX_HEAD_BYTES = 128 * 1024

_REMEDY = (
    "This is not a valid HTTP request, or its URL or headers are too long. "
    f"Percent-encode q, and keep it to {MAX_QUERY_CHARACTERS:,} characters.\n"
)


class BoundedProtocol(HttpToolsProtocol):
    _head_bytes: int | None = None
    """While a head is arriving, its bytes since the read in which it began."""

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            if self._head_bytes > MAX_HEAD_BYTES:
                self.logger.warning("A request's headers were too long.")
                self.send_400_response(_REMEDY)
                return
            self._head_bytes += len(data)
        super().data_received(data)

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(_REMEDY)
