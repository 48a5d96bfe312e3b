"""A local HTTP server that speaks enough of OpenAI's API to test against, and misbehaves on request."""

import json
import re
import threading
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DIMENSIONS = 64


@dataclass
class Reply:
    """`body` is sent as it is if bytes, else as JSON. With `hang`, nothing is sent until the server stops."""

    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang: bool = False


@dataclass
class Request:
    path: str
    body: dict
    authorization: str | None


def completion(text, finish_reason="stop"):
    message = {"role": "assistant", "content": text}
    return Reply({"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]})


def failure(status, message="no"):
    return Reply({"error": {"message": message}}, status, {"retry-after-ms": "1"})


def word_vector(text):
    """Texts that share words come out alike."""
    vector = [0.0] * DIMENSIONS
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    return vector


class OpenAIServer:
    """A context manager. Replies in `script` go first; then chats get `answer(body)`, texts `word_vector`."""

    def __init__(self, answer=lambda body: "About: " + body["messages"][-1]["content"][-60:]):
        self.answer = answer
        self.script = deque()
        self.requests = []
        self._stopping = threading.Event()

    def __enter__(self):
        owner, stopping = self, self._stopping

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                reply = owner.reply(Request(self.path, body, self.headers["authorization"]))
                if reply.hang:
                    stopping.wait()
                    return
                content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
                headers = {
                    "content-type": "application/json",
                    "content-length": len(content),
                    **reply.headers,
                }
                with suppress(ConnectionError):
                    self.send_response(reply.status)
                    for name, value in headers.items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(content)

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def reply(self, request):
        """A test may replace this, to answer by what a request holds."""
        self.requests.append(request)
        with suppress(IndexError):
            return self.script.popleft()
        if request.path == "/v1/embeddings":
            texts = enumerate(request.body["input"])
            return Reply({"data": [{"index": at, "embedding": word_vector(text)} for at, text in texts]})
        if request.path == "/v1/chat/completions":
            return completion(self.answer(request.body))
        return failure(404, "no such route")
