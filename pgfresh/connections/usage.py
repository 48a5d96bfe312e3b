"""The part of a cached function's key that stands for the sessions and variables that it may use. No I/O."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import ref

from db_triggers.freshness.generations import Server
from db_triggers.freshness.waiting import Feed
from pgfresh.connections.handles import NO_TRANSLATION, Handle, Translation, describe
from pgfresh.connections.origins import Origin, in_use
from pgfresh.connections.session import Session
from pgfresh.connections.state import State
from pgfresh.connections.variables import Variable
from pgfresh.core.loads import Load, flights
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.values.keys import UnkeyableError, freeze_mapped

# Nothing is ever stored under this.
NO_KEY = object()
_WITH_STATE = object()
# Each call copies them all into its key.
MAX_HELD = 200

ambient: list[Callable[[], Hashable]] = []
"""What a framework adds to every key, such as Django's language and time zone."""
orm_sessions: list[Callable[[], list[Handle]]] = []
"""Each describes the sessions of one ORM that the caller has used."""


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
        return cls(origin, state.meaning, state.looks, _settings_of(state), translation)

    def is_initial(self) -> bool:
        """Whether it is that of a connection which its origin has just handed out."""
        initial = self.origin.initial if self.origin else None
        if initial is None or (self.meaning, self.looks) != (initial.meaning, initial.looks):
            return False
        return self.settings == _settings_of(initial)


def _settings_of(state: State) -> tuple[tuple[str, str], ...]:
    """A custom setting is null until it is first set, and empty once that is undone."""
    return tuple([(name, value) for name, value in state.settings.items() if value]) if state.settings else ()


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


def with_answers(key: Hashable, answers: set[Answer], load: Load) -> Hashable:
    """The key that a load would have had, had its function known what to ask."""
    parts = parts_of(key)
    if parts is None or answers <= parts:
        return key
    every = [each for each in parts | answers if isinstance(each, Answer)]
    flights.land(load)  # those who have joined it did so under a key that lacks the answers
    is_sound = not load.joined and len({each[:2] for each in every}) == len(every)
    return (_WITH_STATE, arguments_of(key), parts | answers) if is_sound else key


def arguments_of(key: Hashable) -> Hashable:
    return key if parts_of(key) is None else key[1]  # type: ignore[index]


class Usage:
    """Which origins one function's loads have used, besides those of the connection that it is given.

    Args:
        varies: The function has `vary=`, which answers for state that cannot be read ahead of its load.
        keyed: If false, the key stays as it is. That is for connections of our own, which are all alike.
        learns: It names no tables, so any object that its session holds may matter to it.
        raw: It runs only SQL of our own, so neither the objects that an ORM's session holds nor an engine's
            codecs can change its result. Engines whose sessions are in one state then share results.
    """

    def __init__(
        self, feed: Feed, *, varies: bool, learns: bool = False, keyed: bool = True, raw: bool = False
    ) -> None:
        self.feed = feed
        self.varies = varies
        self.learns = learns
        self.keyed = keyed
        self.raw = raw
        self.origins: Origins | None = None if keyed else {}
        """`None` is any, until its first load has shown which."""
        self.searched: Hashable = None
        """Its tables, as they were when the catalog was last searched for the settings that they read."""
        self.not_views: set[str] = set()
        self.asked: frozenset[tuple[Callable[[Any], Hashable], Hashable]] = frozenset()
        """What its loads have asked. Each call asks it again, for the key."""
        self.variables: frozenset[Variable] = frozenset()
        """Those that it can read, unless it has `vary=`, which then answers for them."""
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

    def learn_answers(self, inputs: Iterable[Hashable]) -> set[Answer]:
        """Those among a load's inputs, unless they are about something that has not outlived it."""

        def is_gone(subject: Hashable) -> bool:
            return isinstance(subject, ref) and subject() is None

        answers = {each for each in inputs if isinstance(each, Answer) and not is_gone(each.subject)}
        known = (each for each in self.asked if not is_gone(each[1]))
        self.asked = frozenset([*known, *((each.ask, each.subject) for each in answers)])
        return answers

    def learn_variables(self, inputs: Iterable[Hashable]) -> set[Variable]:
        """Those among a load's inputs that its key needs."""
        variables = set() if self.varies else {each for each in inputs if isinstance(each, Variable)}
        self.variables |= variables
        return variables

    def describe(self, connection: object) -> Handle:
        given = describe(connection)
        if self.raw and not given.sessions:
            given.late |= any(origin.initial is None for origin in given.origins)
        return given

    def handles(self, given: Handle | None, origins: Origins | None) -> list[Handle]:
        """The given connection, and what the caller holds of the origins or would get from them."""
        if origins is None:
            return [given] if given else [Handle(in_use()), *callers_orm_sessions()]
        handles = [given] if given else []
        for origin, shares in origins.items():
            sessions = origin.sessions() if shares else []
            # One that was altered in another context may be the caller's too.
            late = origin.sets_state_late(sessions) or (shares and not sessions and bool(origin.altered))
            handles.append(Handle(sessions, [origin], needs_vary=origin.refusal(), late=late))
        return handles + callers_orm_sessions() if orm_sessions and any(origins.values()) else handles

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
        if not self.keyed or not (handles or ambient or self.variables):
            return key
        parts: set[Hashable] = {variable.key() for variable in self.variables} if self.variables else set()
        for ask, subject in self.asked:
            parts.add(Answer(ask, subject, ask(subject)))
        for read in ambient:
            parts.add((read, read()))
        if given and self.raw:
            initial = [origin.initial for origin in given.origins if origin.initial]
            parts |= {Standpoint.of(None, state) for state in list(states.values()) or initial}
        elif given:
            notes = given.notes and _freeze_notes(given.notes, varies=self.varies)
            parts.add((*given.origins, given.translation, given.variant, notes or None))
        for handle in handles:
            if handle.needs_vary and not self.varies:
                raise RefusedError(handle.needs_vary)
            if self.learns and handle.objects:
                parts.add(_freeze_held(handle.objects))
            for origin in () if handle.sessions else handle.origins:
                if self._is_elsewhere(origin, origin.server):
                    parts.add(origin.server)
        for session, state in states.items():
            if not (self.raw or (standpoint := Standpoint.of(session.origin, state)).is_initial()):
                parts.add(standpoint)
            if self._is_elsewhere(session.origin, state.server, state):
                parts.add(state.server)
        return _WITH_STATE, key, frozenset(parts)

    def _is_elsewhere(self, origin: Origin | None, server: Server | None, state: State | None = None) -> bool:
        """Whether it only has a database of the same name as the listener's, so that no entry is for it."""
        freshness = ((origin and origin.feed) or self.feed).freshness
        ours = freshness.server
        is_namesake = bool(server and ours and server != ours and server.database == ours.database)
        return is_namesake and not (state and state.is_heard_by(freshness))


def callers_orm_sessions() -> list[Handle]:
    return [handle for describe_callers in orm_sessions for handle in describe_callers()]


def _freeze_notes(notes: Mapping[str, object], *, varies: bool) -> Hashable:
    try:
        return freeze_mapped([], "its session's info", notes)
    except UnkeyableError as error:
        if varies:
            return None
        raise RefusedError(
            Refusal(error.cause, "Give vary= whatever the function reads from that.")
        ) from None


def _freeze_held(objects: Sequence[object]) -> Hashable:
    """A function can reach them, and all that the application has noted on them, with no statement."""
    if len(objects) > MAX_HELD:
        raise RefusedError(
            Refusal(f"its session holds more than {MAX_HELD} objects", "Give it a new session.")
        )
    try:
        return freeze_mapped(objects, "an object that its session holds")
    except UnkeyableError as error:
        raise RefusedError(Refusal(error.cause, "Give it a new session.")) from None
