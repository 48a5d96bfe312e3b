"""A short stand-in for rows, which differs whenever any value, its type or their order does."""

import hashlib
import io
import pickle
from typing import Any

import asyncpg

from pgfresh.interruptions import raise_if_signalled


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, asyncpg.Record):  # which cannot be pickled
            return tuple, ([*value.items()],)
        return (bytes, (bytes(value),)) if type(value) is memoryview else NotImplemented


def digest_of(value: object) -> bytes | None:
    """`None` if it cannot be pickled. Its repr would not do, as that may leave things out."""
    pickler = _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # or equal rows would differ by which of their values are one object
    try:
        pickler.dump(value)
    except Exception as error:  # an object's own methods may raise anything
        raise_if_signalled(error)
        return None
    return hashlib.sha256(buffer.getbuffer()).digest()
