"""Tells a failure of the cache's own work, which only causes a miss, from an application's exception.

A signal's handler raises wherever the thread happens to be, as Celery's does for a soft time limit. It may
raise any class, but its frame is in the traceback.
"""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

_LIBRARIES = {"asyncpg", "psycopg", "psycopg2", "psycopg_binary", "psycopg_c", "sqlalchemy"}
_OURS = _LIBRARIES | {"db_triggers", "pgfresh"}


def raise_if_signalled(error: Exception) -> None:
    """For work that runs the application's code. A handler is the one function given its caller's frame."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for caller, frame in pairwise(frames):
        values = frame.f_locals.values()
        if any(each is caller for value in values for each in (value if type(value) is tuple else [value])):
            raise error


def raise_if_foreign(error: Exception) -> None:
    """For work that runs only our code and the driver's."""
    raise_if_signalled(error)
    if any(base.__module__.partition(".")[0] in _OURS for base in type(error).__mro__):
        return
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _OURS and package not in sys.stdlib_module_names:
            raise error
    # What a lost connection, an odd value or a mistake of ours raises, and not what gevent throws in.
    if type(error).__module__.partition(".")[0] not in sys.stdlib_module_names:
        raise error


@contextmanager
def suppress_own() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise_if_foreign(error)
