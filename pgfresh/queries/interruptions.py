"""Tells a failure of the cache's own work, which only causes a miss, from an application's exception.

A signal's handler raises wherever the thread happens to be, as Celery's does for a soft time limit.
"""

from collections.abc import Iterator
from contextlib import contextmanager

_LIBRARIES = {"asyncpg", "psycopg", "psycopg2", "sqlalchemy", "db_triggers", "pgfresh"}
# What a lost connection, an odd value or a mistake of ours raises.
_BUILT_IN = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ConnectionError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def raise_if_foreign(error: Exception) -> None:
    libraries = {base.__module__.partition(".")[0] for base in type(error).__mro__}
    if not (libraries & _LIBRARIES or isinstance(error, _BUILT_IN)):
        raise error


@contextmanager
def suppress_own() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise_if_foreign(error)
