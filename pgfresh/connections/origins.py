"""Where connections come from: an engine, a pool or a Django alias, and which of them a caller holds."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, ref

from db_triggers.freshness.generations import Server, Witness
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.state import State
from pgfresh.core.refusals import Refusal

if TYPE_CHECKING:
    from pgfresh.connections.session import Session


class Origin:
    """An engine, a pool or a Django alias. It speaks for the connections that it has yet to hand out."""

    def __init__(self) -> None:
        self.initial: State | None = None
        """The state in which it hands them out."""
        self.uneven = False
        """Set once they were seen to differ, as when one user's SET stays behind for the next."""
        self.altered = WeakKeyDictionary["Session", set[str]]()
        """Those that are in use and have set something, with the statements that did."""
        self.server: Server | None = None
        """The primary that one of them last reached."""
        self.feed: Feed | None = None
        """Set while a query cache is told of every statement on them."""
        self.witnesses: Sequence[Witness] = ()

    def handed_out(self, state: State) -> None:
        if state.has_temporary:
            return
        if self.initial is None or self.initial.is_set_like(state):
            self.initial = state
        else:
            self.uneven = True

    def sessions(self) -> list["Session"]:
        """Those that this thread or task has used, and not yet given back."""
        return [session for session in in_use() if session.origin is self]

    def sets_state_late(self, held: Sequence["Session"] = ()) -> bool:
        """Whether a hook may give a connection its state only as it is checked out, or as it begins.

        `held` are those that the caller already has, for which the hooks may have run.
        """
        return self.uneven

    def is_gone(self) -> bool:
        return False

    def prepare(self) -> bool:
        """Has those hooks run now for this caller, if that can be done with no connection in hand."""
        return False

    def refusal(self) -> Refusal | None:
        """Why no function that uses it is cached without `vary=`."""
        return None


used: ContextVar[tuple[tuple[ref["Session"], int], ...]] = ContextVar("pgfresh_in_use", default=())


def in_use() -> list["Session"]:
    """The sessions that this thread or task has used, and not yet given back."""
    found = [(reference(), checkout) for reference, checkout in used.get()]
    return [session for session, checkout in found if session and session.checkout == checkout]
