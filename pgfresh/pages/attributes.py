"""What middleware has put on the request for the view, and what the view leaves there. No I/O."""

from collections import deque
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.pages.contents import Contents, fields_of, notice_changes
from pgfresh.pages.readers import describe
from pgfresh.pages.watching import ALL
from pgfresh.values.kinds import is_immutable

# An attribute is noise once it has had this many new values in a row, each for a request that was not new.
NEW_VALUES = 3
RECENT_VALUES, MAX_ATTRIBUTES, MAX_REQUESTS = 16, 1000, 1000

# Our own context variables, and those that never hold anything comparable. Django has dozens of asgiref's.
_NO_INPUTS = ("pgfresh_", "asgiref.", "decimal_context")
_OPAQUE = object()


@dataclass(slots=True)
class Namespace:
    """An object with such attributes, as `request` or Flask's `g`."""

    held: dict[str, Any]
    subject: object = None
    """The object itself. Without one, reads of `held` are reported in another way."""
    passed_over: Container[str] = ()
    """The framework's own, which are watched by themselves."""
    only_if_read: Container[str] = ()
    recomputed: Container[str] = ()
    """Whoever needs one of these works it out, if the view has not."""


class Noise:
    """Finds the attributes that say nothing about a visitor, such as request ids and timers.

    Any other counts even if the view does not read it: its value may be in a thread-local too.
    """

    def __init__(self) -> None:
        self._requests: dict[int, dict[Name, int]] = {}  # a hash of each attribute, the last time
        self._values: dict[Name, deque[int]] = {}
        self._new_in_a_row: dict[Name, int] = {}

    def judge(self, request: int) -> Callable[[Name, object], bool]:
        """`request` is a hash of its other inputs. Gives the test of its attributes."""
        if len(self._requests) >= MAX_REQUESTS:
            self._requests = {}
        earlier = self._requests.get(request, {})
        marks: dict[Name, int] = {}
        self._requests[request] = marks

        def is_noise(name: Name, content: object) -> bool:
            if (recent := self._values.get(name)) is None:
                if len(self._values) >= MAX_ATTRIBUTES:
                    return False
                recent = self._values[name] = deque(maxlen=RECENT_VALUES)
            marks[name] = mark = hash(content)
            if mark == earlier.get(name) or mark in recent:
                self._new_in_a_row[name] = 0
                return False
            recent.append(mark)
            self._new_in_a_row[name] = count = self._new_in_a_row.get(name, 0) + (name in earlier)
            return count >= NEW_VALUES

        return is_noise


class Attributes:
    def __init__(self) -> None:
        self.namespaces: dict[str, Namespace] = {}
        self.deferred: set[int] = set()
        """The ids of lazy objects, which count only once they are used."""
        self.askable: dict[Name, object] = {}
        """Those that count in full only if the view reads them."""
        self.memos: set[Name] = set()
        """Those that the view has left, and that a hit would not."""
        self._at_start: dict[Name, object] = {}
        self._comparable: list[Name] = []
        self._changes: dict[Name, Callable[[], bool]] = {}

    def counted(self, contents: Contents, is_noise: Callable[[Name, object], bool]) -> dict[Name, object]:
        """What counts whether or not the view reads it: each attribute, or else its fields."""

        def content_of(value: object) -> object:
            try:
                return contents.of(value, "it", evaluates=False)
            except RefusedError:
                return _OPAQUE

        parts: dict[Name, object] = {
            Name("names", label): tuple(each.held) for label, each in self.namespaces.items()
        }
        self._at_start = dict(self._present())
        for name, value in self._at_start.items():
            if id(value) in self.deferred:
                continue
            if name.key in self.namespaces[name.kind].only_if_read:
                self.askable[name] = value
                continue
            if (content := content_of(value)) is not _OPAQUE:
                self._comparable.append(name)
                if not is_noise(name, content):
                    parts[name] = content
                    continue
            self.askable[name] = value
            for key, held in fields_of(value).items():
                field = Name(name.kind, f"{name.key}.{key}")
                if (content := content_of(held)) is not _OPAQUE and not is_noise(field, content):
                    parts[field] = content
        return parts

    def _present(self) -> Iterator[tuple[Name, object]]:
        for label, namespace in self.namespaces.items():
            for key, value in list(namespace.held.items()):
                if key not in namespace.passed_over:
                    yield Name(label, key), value

    def changed(self) -> dict[Name, object]:
        return {name: value for name, value in self._present() if self._at_start.get(name, ALL) is not value}

    def adopt(self, earlier: Mapping[Name, object]) -> list[Name]:
        """Takes as inputs what a lazy object has kept on the request since `changed` gave `earlier`."""
        changed = {
            name: value for name, value in self.changed().items() if earlier.get(name, ALL) is not value
        }
        self.askable |= changed
        self._at_start |= changed
        return list(changed)

    def before_render(self) -> None:
        self._changes = {name: notice_changes(self._at_start[name]) for name in self._comparable}

    def left_behind(self) -> dict[Name, object]:
        """The plain values that the view has put there, which a hit must put there too."""
        for name in self._at_start:
            is_removed = name.key not in self.namespaces[name.kind].held
            if is_removed or (name in self._changes and self._changes[name]()):
                raise RefusedError(Refusal(f"it changes {describe(name)}", label="effect"))
        plain = {}
        for name, value in self.changed().items():
            namespace = self.namespaces[name.kind]
            if name.key in namespace.recomputed or hasattr(type(namespace.subject), str(name.key)):
                continue  # as a cached property is
            if is_immutable(value) and type(value) is not object:
                plain[name] = value
            else:
                self.memos.add(name)
        return plain

    def leave(self, plain: Mapping[Name, object]) -> None:
        for name, value in plain.items():
            self.namespaces[name.kind].held[str(name.key)] = value


def context_variables(contents: Contents, is_noise: Callable[[Name, object], bool]) -> dict[Name, object]:
    """Those that hold something comparable. No read of one can be seen, so each counts."""
    parts: dict[Name, object] = {}
    for variable, value in copy_context().items():
        # Libraries keep their working state in containers.
        if variable.name.startswith(_NO_INPUTS) or issubclass(type(value), dict | list | set):
            continue
        with suppress(RefusedError):
            name, content = Name("variable", variable), contents.of(value, "it", evaluates=False)
            if not is_noise(name, content):
                parts[name] = content
    return parts


def matching(names: Collection[Name], label: str, key: Hashable) -> list[Name]:
    """Those of some attributes that a read of this key shows."""
    if key is ALL:
        return [name for name in names if name.kind == label]
    return [Name(label, key)] if (label, key, None) in names else []
