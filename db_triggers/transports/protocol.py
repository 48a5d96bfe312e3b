"""What the listener asks of each way in which changes reach it."""

from collections.abc import Callable
from typing import Protocol

from db_triggers.connect import AsyncpgConnection
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from db_triggers.state.changes import Change

# Takes each change as it is heard. `None` means that anything may have changed.
Report = Callable[[Change | None], None]


class UndeliveredError(MisconfiguredError):
    """A change was committed and did not arrive."""


class Transport(Protocol):
    """Carries changes over one connection. After any error the listener connects again, with a new one."""

    async def drain(self) -> None:
        """Sees to it that every commit acknowledged so far is reported before the next query's answer."""

    async def verify(self, dsn: Dsn) -> None:
        """Raises `UndeliveredError` if changes get lost although the connection answers."""


class OpenTransport(Protocol):
    async def __call__(self, connection: AsyncpgConnection, dsn: Dsn, report: Report, /) -> Transport:
        """Returns once every later commit is sure to be reported."""
