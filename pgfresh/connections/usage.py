"""The part of a cached function's key that stands for the sessions which it may use. No I/O."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from db_triggers.freshness.generations import Server
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.handles import NO_TRANSLATION, Handle, Translation, describe
from pgfresh.connections.session import Origin, Session, in_use
from pgfresh.connections.state import State
from pgfresh.core.refusals import Refusal, RefusedError

# Nothing is ever stored under this.
NO_KEY = object()
_WITH_STATE = object()

ambient: list[Callable[[], Hashable]] = []
"""What a framework adds to every key, such as Django's language and time zone."""


class Standpoint(NamedTuple):
    """What decides which rows a session is shown, and how they look."""

    origin: Origin | None
    meaning: str
    looks: str
    settings: tuple[tuple[str, str], ...]
    translation: Translation = NO_TRANSLATION

    @classmethod
    def of(
        cls, origin: Origin | None, state: State, translation: Translation = NO_TRANSLATION
    ) -> "Standpoint":
        # A custom setting is null until it is first set, and empty once that is undone.
        settings = tuple([pair for pair in state.settings.items() if pair[1]]) if state.settings else ()
        return cls(origin, state.meaning, state.looks, settings, translation)  # type: ignore[arg-type]

    def is_initial(self) -> bool:
        """Whether it is that of a connection which its origin has just handed out."""
        initial = self.origin.initial if self.origin else None
        return initial is not None and self[:4] == Standpoint.of(self.origin, initial)[:4]


class Answer(NamedTuple):
    """Something that the application was asked during a load, such as which database holds a model."""

    ask: Callable[[Any], Hashable]
    subject: Hashable
    answer: Hashable


Origins = Mapping[Origin, bool]
"""For each, whether a function uses its caller's connection. If not, it takes one of its own."""


def parts_of(key: Hashable) -> frozenset[Hashable] | None:
    """What `Usage.key` has added to a key, or `None` if it left that as it was."""
    return key[2] if type(key) is tuple and key and key[0] is _WITH_STATE else None


class Usage:
    """Which origins one function's loads have used, besides those of the connection that it is given.

    Args:
        varies: The function has `vary=`, which answers for state that cannot be read ahead of its load.
        keyed: If false, the key stays as it is. That is for connections of our own, which are all alike.
        raw: It runs only SQL of our own, so neither the objects that an ORM's session holds nor an engine's
            codecs can change its result. Engines whose sessions are in one state then share results.
    """

    def __init__(self, feed: Feed, *, varies: bool, keyed: bool = True, raw: bool = False) -> None:
        self.feed = feed
        self.varies = varies
        self.keyed = keyed
        self.raw = raw
        self.origins: Origins | None = None if keyed else {}
        """`None` is any, until its first load has shown which."""
        self.searched: Hashable = None
        """Its tables, as they were when the catalog was last searched for the settings that they read."""
        self.not_views: set[str] = set()
        self.asked: frozenset[tuple[Callable[[Any], Hashable], Hashable]] = frozenset()
        """What its loads have asked. Each call asks it again, for the key."""
        self.refusal: Refusal | None = None
        """Set once a load has changed its session's state. Another might not have to, and pass unnoticed."""

    def learn(self, used: Origins) -> None:
        if not self.keyed:
            return
        known = {origin: shares for origin, shares in (self.origins or {}).items() if not origin.is_gone()}
        self.origins = {
            **known,
            **{origin: shares or known.get(origin, False) for origin, shares in used.items()},
        }

    def describe(self, connection: object) -> Handle:
        given = describe(connection)
        if self.raw and not given.sessions:
            given.late |= any(origin.initial is None for origin in given.origins)
        return given

    def handles(self, given: Handle | None, origins: Origins | None) -> list[Handle]:
        """The given connection, and what the caller holds of the origins or would get from them."""
        if origins is None:
            return [given or Handle(sessions=in_use())]
        handles = [given] if given else []
        for origin, shares in origins.items():
            sessions = origin.sessions() if shares else []
            # One that was altered in another context may be the caller's too.
            late = origin.sets_state_late(sessions) or (shares and not sessions and bool(origin.altered))
            handles.append(Handle(sessions, [origin], needs_vary=origin.refusal(), late=late))
        return handles

    def quick_key(self, key: Hashable, connection: object) -> Hashable:
        """The whole key, or `NO_KEY` if that takes a round trip or the call may not be cached."""
        given = None if connection is None else self.describe(connection)
        handles, states = self.handles(given, self.origins), {}
        for handle in handles:
            if handle.unsent or (handle.late and (handle.borrow or not self.varies)):
                return NO_KEY
            for session in handle.sessions:
                state = session.known_state()
                if state is None or session.refusal(state, new_snapshot=session.is_idle()):
                    return NO_KEY
                states[session] = state
        try:
            return self.key(key, given, handles, states)
        except RefusedError:
            return NO_KEY

    def key(
        self, key: Hashable, given: Handle | None, handles: Sequence[Handle], states: Mapping[Session, State]
    ) -> Hashable:
        """A session in its origin's initial state adds nothing, so a caller need not connect to hit."""
        if self.refusal:
            raise RefusedError(self.refusal)
        if not self.keyed or not (handles or ambient):
            return key
        parts: set[Hashable] = {Answer(ask, subject, ask(subject)) for ask, subject in self.asked}
        if given and self.raw:
            initial = [origin.initial for origin in given.origins if origin.initial]
            parts |= {Standpoint.of(None, state) for state in list(states.values()) or initial}
        elif given:
            parts.add((*given.origins, given.translation, given.variant))
        for handle in handles:
            if handle.needs_vary and not self.varies:
                raise RefusedError(handle.needs_vary)
            for origin in () if handle.sessions else handle.origins:
                if self._is_elsewhere(origin, origin.server):
                    parts.add(origin.server)
        for session, state in states.items():
            if not (self.raw or (standpoint := Standpoint.of(session.origin, state)).is_initial()):
                parts.add(standpoint)
            if not state.standby and self._is_elsewhere(session.origin, state.server):
                parts.add(state.server)
        return _WITH_STATE, key, frozenset([*parts, *[(read, read()) for read in ambient]])

    def _is_elsewhere(self, origin: Origin | None, primary: Server | None) -> bool:
        """Whether that server may have taken the listener's place, so that no entry is meant for it."""
        ours = ((origin and origin.feed) or self.feed).freshness.server
        return bool(primary and ours and primary != ours and primary.database == ours.database)
