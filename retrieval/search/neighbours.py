"""Finds the stored vectors that are close to a given one."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from db_triggers import fork

K = TypeVar("K")


class Neighbours(Generic[K]):
    """An index beside a cache that holds at most `capacity` keys, and says through `alive` which."""

    def __init__(self, capacity: int, alive: Callable[[K], bool]) -> None:
        # With rows to spare, those of evicted keys can be reclaimed many at a time.
        self._rows = capacity + capacity // 64 + 1
        self._alive = alive
        self._matrix = np.zeros((0, 0), np.float32)
        self._keys: list[K] = []
        self._row_of: dict[K, int] = {}
        self._after_fork()
        fork.register(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    @property
    def allocated(self) -> int:
        """How many vectors there is memory for at present."""
        return len(self._matrix)

    def add(self, key: K, vector: NDArray[np.float32]) -> None:
        with self._lock:
            if key in self._row_of:
                return
            if len(self._keys) == self._rows:
                self._reclaim()
            used = len(self._keys)
            if used == len(self._matrix) < self._rows:
                self._matrix = np.resize(self._matrix, (min(self._rows, 2 * used + 16), len(vector)))
            if used < self._rows and len(vector) == self._matrix.shape[1]:
                self._matrix[used] = vector
                self._row_of[key] = used
                self._keys.append(key)

    def _reclaim(self) -> None:
        for key in [key for key in self._keys if not self._alive(key)]:
            row, last = self._row_of.pop(key), self._keys.pop()
            if row < len(self._keys):
                self._keys[row], self._row_of[last] = last, row
                self._matrix[row] = self._matrix[len(self._keys)]

    def near(self, vector: NDArray[np.float32], threshold: float) -> list[tuple[float, K]]:
        """Closest first. Vectors have length one."""
        with self._lock:
            if len(vector) != self._matrix.shape[1]:
                return []
            similarities = self._matrix[: len(self._keys)] @ vector
            rows = (similarities >= threshold).nonzero()[0].tolist()
            found = [(similarities.item(row), self._keys[row]) for row in rows]
        return sorted(found, key=lambda pair: -pair[0])
