"""Why a statement runs uncached, where the cause is not in the statement itself."""

import shlex

from db_triggers.names import TableName
from pgfresh.queries.discovery import Uncacheable

REQUESTED = Uncacheable("it ran inside pgfresh.uncached()")
FIRST_RUN = Uncacheable("it has run only once, and a statement is examined when it recurs")
BEING_EXAMINED = Uncacheable("it is being examined")
WRITTEN = Uncacheable("its transaction has written", "Read before writing, or after the commit.")
FIXED_SNAPSHOT = Uncacheable("its transaction is REPEATABLE READ or SERIALIZABLE")
UNUSABLE = Uncacheable("its connection is closed, busy or in a failed transaction")
STANDBY = Uncacheable("it runs on a standby")
OTHER_SERVER = Uncacheable(
    "it runs on another server or database than the listener's", "Give the listener this database's URL."
)
WRAPPED = Uncacheable(
    "its connection is wrapped in a class that is not the driver's", "Trace SQLAlchemy, and not the driver."
)
OLD_STRINGS = Uncacheable("its session has standard_conforming_strings off")
SELDOM_HITS = Uncacheable("it seldom hits, so it is not tried for a while")
MANY_SHAPES = Uncacheable(
    "its parameters come in too many combinations of types and sizes", "Pass a list as one array, to = ANY."
)
CLOCK_PARAMETER = Uncacheable(
    "it has a parameter that may say now, today, tomorrow or yesterday", "Pass a date or a datetime."
)
MANY_ROWS = Uncacheable("it returns too many rows")
NO_TABLE = Uncacheable("it reads no table", harmless=True)
OWN_ADAPTER = Uncacheable("it has a parameter that the application adapts in a way of its own")
LISTENER_DOWN = Uncacheable("the listener may not have heard every change", "listener.status() says why.")
NOT_A_READ = Uncacheable("it is not a single SELECT")

_LABELS = {
    REQUESTED: "requested",
    LISTENER_DOWN: "listener",
    **dict.fromkeys([WRITTEN, FIXED_SNAPSHOT, UNUSABLE, STANDBY, OTHER_SERVER], "transaction"),
}


def install_command(table: TableName) -> str:
    return f"Run: pgfresh install {shlex.quote(str(table))} --via log"


def unwatched(table: TableName) -> Uncacheable:
    return Uncacheable(f"it reads {table}, which has no watch", install_command(table))


def label(refusal: Uncacheable) -> str:
    """The reason as the metrics name it."""
    return _LABELS.get(refusal, "statement")
