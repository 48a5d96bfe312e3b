"""The commands that stop every process's cache, and start it again."""

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.watches import pausing
from pgfresh.cli.output import result
from pgfresh.cli.running import Invocation, command


@command()
def pause(call: Invocation) -> None:
    """Stop every process from serving cached results, until `pgfresh resume`.

    All reads then go to the database. It takes no restart and locks no table, and the pause outlasts
    restarts. Connect as the owner of the watches.
    """
    with open_psycopg(Dsn.parse(call.url)) as connection:
        outcome = pausing.pause(connection)
    result(call.as_json, {"paused": True, "changed": outcome.changed}, outcome.message)


@command()
def resume(call: Invocation) -> None:
    """End a pause. Each process starts again with an empty cache."""
    with open_psycopg(Dsn.parse(call.url)) as connection:
        outcome = pausing.resume(connection)
    result(call.as_json, {"paused": False, "changed": outcome.changed}, outcome.message)


COMMANDS = [pause, resume]
