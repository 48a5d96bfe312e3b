"""Uvicorn's quick HTTP parser, with a limit on headers, and a remedy for what it cannot parse."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from retrieval.request import MAX_QUERY_CHARACTERS

MAX_HEAD_BYTES = 128 * 1024

_UNPARSEABLE = (
    "This is not a valid HTTP request, or its URL or headers are too long. "
    f"Percent-encode q, and keep it to {MAX_QUERY_CHARACTERS:,} characters.\n"
)


class BoundedProtocol(HttpToolsProtocol):
    """Without it, one endless header would fill the memory before the token was even looked at."""

    _head: int | None = None
    """While a request's head is arriving, its bytes since the read in which it began."""

    def data_received(self, data: bytes) -> None:
        if self._head is not None:
            if self._head > MAX_HEAD_BYTES:
                self.send_400_response(_UNPARSEABLE)
                return
            self._head += len(data)
        super().data_received(data)

    def on_message_begin(self) -> None:
        self._head = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head = None
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(_UNPARSEABLE)
