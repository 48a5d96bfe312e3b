"""Embeddings and completions from any endpoint that speaks OpenAI's API."""

import json
import os
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from db_triggers import fork
from db_triggers.errors import first_line
from retrieval.models.prefixes import prefixes_for
from retrieval.models.protocols import ModelError, RefusedInputError, TruncatedReplyError
from retrieval.models.thought import without_thought

_OPENAI_URL = "https://api.openai.com/v1"
_BATCH = 64
_REFUSALS = (400, 413, 422)
# llama-server and Ollama answer 500, as if the fault were theirs, to a text that is too long.
_TOO_LONG = re.compile(r"too (large|long)|exceeds .{0,40}(context|length)", re.IGNORECASE)
# A reasoning model's thought counts against the limit, so one that turns out to think gets this many more.
THINKING_TOKENS = 4096
_REMEDIES = {
    401: "check the API key",
    403: "check the API key's permissions",
    404: "check the model's name and the base URL, which usually ends in /v1",
    429: "wait, or raise the account's rate limit or quota",
}


class _Endpoint:
    """`base_url` and `api_key` default to OPENAI_BASE_URL and OPENAI_API_KEY.

    The environment's key is not sent to a `base_url` given here, unless that is the environment's too.
    Timeouts, lost connections, 429s and server errors are tried `retries` more times, with backoff.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        timeout: float = 60.0,
        retries: int = 2,
    ) -> None:
        self.name = f"openai:{model}"
        self._model = model
        usual_url = (os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL).rstrip("/")
        self._url = (base_url or usual_url).rstrip("/")
        if api_key is None and self._url == usual_url:
            api_key = os.environ.get("OPENAI_API_KEY")
        self._key = (api_key or "").strip()
        self._timeout = timeout
        self._retries = retries
        self._client: Any = None
        self._lock = threading.Lock()
        fork.register(self._after_fork)

    def close(self) -> None:
        """Closes idle connections. A later call opens new ones."""
        with self._lock:
            client, self._client = self._client, None
        if client is not None:
            client.close()

    def _after_fork(self) -> None:
        fork.abandon(self._client, ())
        self._client = None
        self._lock = threading.Lock()

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        try:
            import openai
        except ImportError as error:
            raise ModelError(f"{self.name} needs an extra; run: pip install 'pgfresh[openai]'") from error
        if not (self._key.isascii() and self._key.isprintable()):
            raise self._error("has an API key with a line break or a non-ASCII character", "copy it again")
        if not self._key and self._url == _OPENAI_URL:
            raise self._error("has no API key", "set OPENAI_API_KEY, or a base URL for another server")
        # The causes are dropped because servers quote the key in their errors.
        try:
            with self._lock:
                client = self._client = self._client or openai.OpenAI(
                    base_url=self._url,
                    api_key=self._key or "unused",
                    timeout=self._timeout,
                    max_retries=self._retries,
                    http_client=openai.DefaultHttpxClient(event_hooks={"response": [_spare_retries]}),
                )
            reply = client.post(path, body={"model": self._model, **body}, cast_to=bytes)
        except openai.APITimeoutError:
            raise self._error(f"did not answer in {self._timeout:g} s", "allow a longer timeout") from None
        except openai.APIStatusError as error:
            detail = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
            refused = error.status_code in _REFUSALS or _is_too_long(error.response)
            usual = (
                "try again later"
                if error.status_code >= 500 and not refused
                else "check the model and its limits"
            )
            raise self._error(
                f"answered {error.status_code} ({self._redact(str(detail))[:200]})",
                _REMEDIES.get(error.status_code, usual),
                RefusedInputError if refused else ModelError,
            ) from None
        except Exception as error:  # A bad URL raises the HTTP library's own errors.
            cause = self._redact(first_line(error.__cause__ or error))
            raise self._error(f"cannot be reached ({cause})", "check the base URL and the server") from None
        try:
            return json.loads(reply)
        except (ValueError, RecursionError):
            raise self._malformed() from None

    def _redact(self, text: str) -> str:
        text = text.replace(self._key, "***") if self._key else text
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())

    def _error(self, cause: str, remedy: str, kind: type[ModelError] = ModelError) -> ModelError:
        try:
            host = urlsplit(self._url).netloc.rpartition("@")[2]
        except ValueError:
            host = ""
        return kind(f"{self.name} at {host or 'an invalid URL'} {cause}; {remedy}.")

    def _malformed(self) -> ModelError:
        return self._error("sent a malformed reply", "check that the base URL leads to an OpenAI-style API")


def _is_too_long(response: Any) -> bool:
    return bool(response.status_code == 500 and _TOO_LONG.search(response.read().decode(errors="replace")))


def _spare_retries(response: Any) -> None:
    """The client would send the same text again, with pauses, unless this header tells it not to."""
    if _is_too_long(response):
        response.headers["x-should-retry"] = "false"


class OpenAIEmbedder(_Endpoint):
    """Vectors are stored under the model's name, wherever it is served: give another model another name."""

    def __init__(
        self,
        model: str,
        *,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, **options)
        self._prefixes = prefixes_for(model).unless(query_prefix, passage_prefix)

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Of passages: rows of length one. A blank text, which servers refuse, gets zeros."""
        return self._embed(self._prefixes.passage, texts)

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return self._embed(self._prefixes.query, texts)

    def _embed(self, prefix: str, texts: Sequence[str]) -> NDArray[np.float32]:
        written = [row for row, text in enumerate(texts) if text.strip()]
        # With nothing to embed, one word still tells how wide the zeros are.
        inputs = [_encodable(prefix + texts[row]) for row in written] or ["blank"]
        batches = [self._batch(inputs[start : start + _BATCH]) for start in range(0, len(inputs), _BATCH)]
        if len({batch.shape[1] for batch in batches}) > 1:
            raise self._malformed()
        vectors = np.zeros((len(texts), batches[0].shape[1]), np.float32)
        vectors[written] = np.concatenate(batches)[: len(written)]
        return vectors

    def _batch(self, texts: list[str]) -> NDArray[np.float64]:
        reply = self._post("/embeddings", {"input": texts, "encoding_format": "float"})
        try:
            by_index = {item.get("index", at): item["embedding"] for at, item in enumerate(reply["data"])}
            vectors = np.array([by_index[row] for row in range(len(texts))], np.float64)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise self._malformed() from None
        if (
            len(by_index) != len(texts)
            or vectors.ndim != 2
            or not vectors.size
            or not np.isfinite(vectors).all()
        ):
            raise self._malformed()
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        np.divide(vectors, lengths, out=vectors, where=lengths > 0)
        return vectors


class _Reply(NamedTuple):
    text: str
    cut_off: bool
    thought: bool


class OpenAILanguageModel(_Endpoint):
    """Chat completions. A reply that `max_tokens` cut short raises `TruncatedReplyError`.

    No API says whether a model reasons, so what it refuses and whether it thinks are learnt from its replies.
    """

    def __init__(self, model: str, **options: Any) -> None:
        super().__init__(model, **options)
        # OpenAI's newer models refuse the old name, and some other servers ignore the new one.
        self._limit_name = "max_completion_tokens" if self._url == _OPENAI_URL else "max_tokens"
        self._takes_temperature = True
        self._thinking_tokens = 0

    def complete(
        self,
        system: str,
        user: str,
        *,
        max_tokens: int,
        temperature: float = 0.0,
        json_schema: Mapping[str, Any] | None = None,
    ) -> str:
        body: dict[str, Any] = {
            "messages": [
                {"role": "system", "content": _encodable(system)},
                {"role": "user", "content": _encodable(user)},
            ],
        }
        if json_schema is not None:
            schema = {"name": "reply", "schema": dict(json_schema)}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        allowed = self._thinking_tokens
        reply = self._ask(body, max_tokens + allowed, temperature)
        if reply.cut_off and reply.thought and not allowed:
            self._thinking_tokens = allowed = THINKING_TOKENS
            reply = self._ask(body, max_tokens + allowed, temperature)
        text = reply.text
        if reply.cut_off:
            error = self._error(
                f"was cut off at {max_tokens + allowed} tokens", "allow more, or use a terser model"
            )
            raise TruncatedReplyError(str(error), text)
        if not text:
            raise self._error("sent an empty reply", "try again, or use another model")
        if json_schema is not None:
            try:
                json.loads(text)
            except (ValueError, RecursionError):
                raise self._error("did not reply in JSON", "use a server that follows JSON schemas") from None
        return text

    def _ask(self, body: dict[str, Any], tokens: int, temperature: float) -> _Reply:
        options: dict[str, float] = {self._limit_name: tokens}
        if self._takes_temperature:
            options["temperature"] = temperature
        try:
            answer = self._post("/chat/completions", body | options)
        except RefusedInputError as error:
            if "temperature" in options and "temperature" in str(error):
                self._takes_temperature = False
            elif "max_tokens" in options and "max_tokens" in str(error):
                self._limit_name = "max_completion_tokens"
            else:
                raise
            return self._ask(body, tokens, temperature)
        try:
            return _read_reply(answer)
        except (AttributeError, LookupError, TypeError):
            raise self._malformed() from None


def _read_reply(answer: Any) -> _Reply:
    choice = answer["choices"][0]
    message = choice["message"]
    written = _encodable(message.get("content") or "").replace("\0", "").strip()
    text = without_thought(written)
    # Servers keep the thought in the text, put it beside the text, only count it, or say nothing of it.
    counted = ((answer.get("usage") or {}).get("completion_tokens_details") or {}).get("reasoning_tokens")
    thought = (
        text != written or message.get("reasoning_content") or message.get("reasoning") or counted or not text
    )
    return _Reply(text, cut_off=choice.get("finish_reason") == "length", thought=bool(thought))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
