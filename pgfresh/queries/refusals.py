"""Why a statement runs uncached, where the cause is neither in its text nor in its session."""

import shlex

from db_triggers.names import TableName
from pgfresh.core.refusals import Refusal

FIRST_RUN = Refusal("it has run only once, and a statement is examined when it recurs")
BEING_EXAMINED = Refusal("it is being examined", passing=True)
POSTPONED = Refusal("it has yet to be examined, as each request examines only a few statements", passing=True)
LOG_IS_BUSY = Refusal(
    "it has yet to be examined, as examining statements has written too much to the server's log lately",
    "Run the GRANT that `pgfresh doctor` prints, which stops that logging.",
)
WRAPPED = Refusal(
    "its connection is wrapped in a class that is not the driver's",
    "Give the engine the driver's own connections.",
)
OLD_STRINGS = Refusal("its session has standard_conforming_strings off")
SELDOM_HITS = Refusal(
    "it seldom hits, so it is not tried for a while", "The report names the table that is written most."
)
NEW_TEXTS = Refusal("no statement's text ever repeats", "Send values as parameters, and not in the text.")
MANY_SHAPES = Refusal("its parameters come in too many combinations of types and sizes")
CLOCK_PARAMETER = Refusal("it has a parameter that may say now, today, tomorrow or yesterday")
MOVING_TIME = Refusal(
    "it has a time among its parameters that differs on each run",
    "Cache a function around it, which runs only this statement at each hit.",
)
MANY_ROWS = Refusal("it returns too many rows")
NO_TABLE = Refusal("it reads no table")
OWN_ADAPTER = Refusal("it has a parameter that goes through a custom adapter or dumper")
NOT_A_READ = Refusal("it is not a single SELECT")
OTHER_METHOD = Refusal(
    "it is sent in a way that runs uncached, such as by prepare() or as bytes",
    "See docs/reference/cache/queries.md#plain-drivers.",
)
SERVER_SIDE = Refusal(
    "it uses iterator() or a server-side cursor", "Read it in the ordinary way if the result is small."
)


def install_command(table: TableName) -> str:
    return f"Run: pgfresh install {shlex.quote(str(table))} --via log"


def unwatched(table: TableName) -> Refusal:
    return Refusal(f"it reads {table}, which has no watch", install_command(table))
