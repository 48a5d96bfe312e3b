"""What must be done as a connection opens, for which `connection_created` comes at the wrong moment."""

from functools import wraps
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.postgresql import base

from pgfresh.django.sessions import session_of


def note_set_up() -> None:
    """Receivers that come after ours may register loaders too, as those of django.contrib.postgres do."""
    set_up = BaseDatabaseWrapper.connect

    @wraps(set_up)
    def connect(wrapper: object) -> None:
        set_up(wrapper)
        if session := session_of(wrapper):
            session.was_set_up()

    BaseDatabaseWrapper.connect = connect


def observe_psycopg2() -> None:
    """Only a connection of our own class shows the traffic of cursors with another `cursor_factory`."""
    if base.Database.__name__ != "psycopg2":
        return
    from pgfresh.connections.psycopg2 import connect_observed  # the driver is optional

    connect = base.DatabaseWrapper.get_new_connection

    @wraps(connect)
    def get_new_connection(wrapper: object, conn_params: dict[str, Any]) -> Any:
        return connect_observed(lambda **observed: connect(wrapper, observed), **conn_params)

    base.DatabaseWrapper.get_new_connection = get_new_connection
