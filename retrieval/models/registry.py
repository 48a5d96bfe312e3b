"""Keeps each loaded model once per process, and remembers a failure to load for a while."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from db_triggers import fork
from retrieval.models.protocols import ModelError

T = TypeVar("T")

RETRY_SECONDS = 60.0


class Registry(Generic[T]):
    def __init__(self, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._loaded: dict[str, T] = {}
        self._failed: dict[str, tuple[float, str]] = {}
        self._lock = threading.Lock()
        fork.register(self._after_fork)

    def get(self, name: str, load: Callable[[], T]) -> T:
        if name not in self._loaded:
            with self._lock:
                if name not in self._loaded:
                    self._loaded[name] = self._attempt(name, load)
        return self._loaded[name]

    def _attempt(self, name: str, load: Callable[[], T]) -> T:
        if name in self._failed:
            retry_at, message = self._failed[name]
            if self._clock() < retry_at:
                raise ModelError(message)
        try:
            return load()
        except ModelError as error:
            self._failed[name] = (self._clock() + RETRY_SECONDS, str(error))
            raise

    def _after_fork(self) -> None:
        # An ONNX session has lost its threads here, and freeing it would wait for them for ever.
        fork.abandon(self._loaded, ())
        self._loaded = {}
        self._lock = threading.Lock()
