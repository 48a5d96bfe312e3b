"""What middleware has put on the request for the view, and what the view leaves there. No I/O."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pgfresh.core.given import Name
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.pages.contents import Contents
from pgfresh.pages.readers import describe
from pgfresh.pages.watching import ALL
from pgfresh.values.kinds import is_immutable


@dataclass(slots=True)
class Namespace:
    """An object with such attributes, as `request` or Flask's `g`."""

    held: dict[str, Any]
    subject: object = None
    """The object itself. Without one, reads of `held` are reported in another way."""
    passed_over: Container[str] = ()
    """The framework's own, which are watched by themselves."""
    only_if_read: Container[str] = ()


class Attributes:
    def __init__(self) -> None:
        self.namespaces: dict[str, Namespace] = {}
        self.deferred: list[object] = []
        """Lazy objects, which count only once they are used. Each template is handed `request.user`."""
        self.askable: dict[Name, object] = {}
        """Those that count only if the view reads them."""
        self.memos: set[Name] = set()
        """Those that the view has left, and that a hit would not."""
        self._at_start: dict[Name, object] = {}
        self._containers: dict[Name, object] = {}  # the content of each that the view might change in place

    def counted(self, contents: Contents, is_steady: Callable[[Name, object], bool]) -> dict[Name, object]:
        """The content of those that count whether or not the view reads them."""
        parts: dict[Name, object] = {
            Name("names", label): tuple(each.held) for label, each in self.namespaces.items()
        }
        for name, value in self._present():
            self._at_start[name] = value
            if value is not None and any(value is each for each in self.deferred):
                continue
            self.askable[name] = value
            if name.key in self.namespaces[name.kind].only_if_read:
                continue
            try:
                content = contents.of(value, str(name.key), evaluates=False)
            except RefusedError:
                continue
            if issubclass(type(value), list | dict | set):
                self._containers[name] = content
            if is_steady(name, content):
                parts[name] = content
                del self.askable[name]
        return parts

    def _present(self) -> Iterator[tuple[Name, object]]:
        for label, namespace in self.namespaces.items():
            for key, value in list(namespace.held.items()):
                if key not in namespace.passed_over:
                    yield Name(label, key), value

    def changed(self) -> dict[Name, object]:
        return {name: value for name, value in self._present() if self._at_start.get(name, ALL) is not value}

    def adopt(self, earlier: Mapping[Name, object]) -> list[Name]:
        """Takes as inputs what a lazy object has kept on the request. `earlier` is what `changed` gave before."""
        changed = {
            name: value for name, value in self.changed().items() if earlier.get(name, ALL) is not value
        }
        self.askable |= changed
        self._at_start |= changed
        return list(changed)

    def left_behind(self, contents: Contents) -> dict[Name, object]:
        """The plain values that the view has put there, which a hit must put there too."""
        for name, content in self._containers.items():
            if contents.of(self._at_start[name], describe(name), evaluates=False) != content:
                raise RefusedError(Refusal(f"it changes {describe(name)}", label="effect"))
        for name in self._at_start:
            if name.key not in self.namespaces[name.kind].held:
                raise RefusedError(Refusal(f"it removes {describe(name)}", label="effect"))
        plain = {}
        for name, value in self.changed().items():
            if hasattr(type(self.namespaces[name.kind].subject), str(name.key)):
                continue  # a cached property, which is worked out again when it is needed
            if is_immutable(value) and type(value) is not object:
                plain[name] = value
            else:
                self.memos.add(name)
        return plain

    def leave(self, plain: Mapping[Name, object]) -> None:
        for name, value in plain.items():
            self.namespaces[name.kind].held[str(name.key)] = value


def matching(names: Any, label: str, key: Hashable) -> list[Name]:
    """Those of some attributes that a read of this key shows."""
    if key is ALL:
        return [name for name in names if name.kind == label]
    return [Name(label, key)] if (label, key, None) in names else []
