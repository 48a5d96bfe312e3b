"""Asks libpq what a connection string comes to, with its service file, the environment and the defaults.

libpq offers no call for this. But it fills in a connection's options before it checks them, so one with
an invalid option shows all the others, and never touches the network.
"""

from collections.abc import Mapping
from typing import NamedTuple

from psycopg import pq
from psycopg.conninfo import make_conninfo

from db_triggers.errors import InputError

_INVALID = "pgfresh-is-only-asking"


class _Answer(NamedTuple):
    options: dict[str, str]
    password: str


def effective_options(options: Mapping[str, str]) -> dict[str, str]:
    """Reads files, but opens no connection."""
    first, second = _ask(options, "channel_binding"), _ask(options, "sslmode")
    return first.options | {"channel_binding": second.options["channel_binding"]}


def password_for(options: Mapping[str, str]) -> str | None:
    """The first host's password, from the password file unless one is given."""
    return _ask(options, "channel_binding").password or None


def _ask(options: Mapping[str, str], spoiled: str) -> _Answer:
    connection = pq.PGconn.connect_start(make_conninfo("", **{**options, spoiled: _INVALID}).encode())
    try:
        complaint = connection.error_message.decode(errors="replace").strip().rstrip(".")
        if _INVALID not in complaint:
            raise InputError(
                f"Cannot connect: {complaint}. Check the URL, its service file and PG* variables."
            )
        found = {option.keyword.decode(): option.val.decode() for option in connection.info if option.val}
        return _Answer(found, connection.password.decode())
    except UnicodeDecodeError:
        raise InputError(
            "A service file, password file or PG* variable is not UTF-8. Save it as UTF-8."
        ) from None
    finally:
        connection.finish()
