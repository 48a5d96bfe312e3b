"""What the cache needs to know about a connection, whichever library it comes from."""

from collections.abc import Sequence
from typing import Any

from pgfresh.drivers.followed import Followed

Rows = list[Sequence[Any]]


class Driver:
    """The defaults suit a pool or an engine, which is never inside a transaction."""

    def idle(self, handle: Any) -> bool:
        """Whether it is provably outside a transaction, with no round trip."""
        return True

    def pending(self, handle: Any) -> bool:
        """Whether it may hold writes that a probe cannot ask about."""
        return False

    def remembered_tables(self, handle: Any) -> set[str]:
        """The tables whose rows it may return from memory, as they were."""
        return set()

    def untraceable(self, handle: Any) -> bool:
        """Whether it may have read from a server that `ask` can no longer find."""
        return False

    def followed(self, handle: Any) -> list[Followed] | None:
        """The connections that it holds, if a query cache follows them all."""
        return None

    async def ask(self, handle: Any, sql: str) -> Rows:
        """Runs `sql` on each server connection in use, and leaves the transaction state as it was."""
        raise NotImplementedError
