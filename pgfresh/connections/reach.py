"""Finds the context variables and thread-locals that a function can read. No I/O.

Python reports no read of one, so this follows the names in the function's code, and in the code that those
lead to. It may find a variable that a call never reads, which costs only hits. It can miss one behind an
object that is chosen as the code runs.
"""

import dis
import sys
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from operator import or_
from types import BuiltinMethodType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

from pgfresh.connections.variables import Variable, function_behind
from pgfresh.core.loads import Load
from pgfresh.core.refusals import Refusal
from pgfresh.interruptions import raise_if_signalled
from pgfresh.values.kinds import ATOMS, ancestry

# The variables of these packages are in the key in other ways, or cannot change a result.
_PASSED_OVER = sys.stdlib_module_names | {
    *("pgfresh", "db_triggers", "retrieval", "django", "flask", "werkzeug", "asgiref", "anyio"),
    *("sqlalchemy", "psycopg", "psycopg2", "asyncpg", "numpy", "pandas", "pydantic", "tenacity"),
    *("structlog", "loguru", "sentry_sdk", "ddtrace", "opentelemetry", "newrelic", "elasticapm"),
}
_CLOSED_MODULES = _PASSED_OVER - {"flask"}  # which has `flask.g`
# A library's `get_current_tenant()` soon reads its variable. Deeper down are only its own workings.
_CALLS_INTO_A_LIBRARY = 3
# A function with so few names, such as `get_context()`, may only hand its caller an object.
_NAMES_OF_AN_ACCESSOR = 4
# A larger container holds data, and not helpers.
_MOST_ENTRIES = 100
_MOST_KINDS_OF_ARGUMENTS = 1000
# Code uses these attributes without naming them.
_IMPLIED = {
    *("__call__", "__enter__", "__getitem__", "__getattr__", "__get__", "__wrapped__"),
    *("data", "__pydantic_fields__", "default_factory"),  # of a UserDict, and of pydantic's models
    *("manager", "receivers", "fget"),  # of Django's managers, signals and class properties
}
_IMPLIED_IN_A_CLASS = _IMPLIED | {"__new__", "__init__"}
_WRAPPERS: dict[type, Callable[[Any], object]] = {
    property: lambda each: each.fget,
    cached_property: lambda each: each.func,
    classmethod: lambda each: each.__func__,
    staticmethod: lambda each: each.__func__,
    BuiltinMethodType: lambda each: each.__self__,  # as in `current_tenant = tenant.get`
    weakref.ref: lambda each: each(),
    weakref.WeakMethod: lambda each: each(),
}
_WRAPT = frozenset({"wrapt.FunctionWrapper", "_wrappers.FunctionWrapper"})  # in Python, and in C
_UNREADABLE = Refusal(
    "pgfresh could not search its code for context variables and thread-locals",
    "Give vary= those that matter to it, or vary=lambda: None if there are none.",
)


class Reach:
    """The variables within reach of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._found: set[Variable] = set()
        self._searched: set[tuple[int, ...]] = set()
        self._unimported: set[str] = set()
        self._modules = 0

    def note(self, load: Load, arguments: Iterable[object] = ()) -> None:
        """Makes them inputs of a load."""
        try:
            self._search(tuple(arguments))
        except Exception as error:  # the search meets every kind of object, and must not fail the call
            raise_if_signalled(error)
            load.refuse(_UNREADABLE)
        load.note_inputs(self._found.copy())

    def _search(self, arguments: tuple[object, ...]) -> None:
        """Only for arguments of new classes, or once a module that the code may import has been."""
        if (modules := len(sys.modules)) != self._modules:
            if not sys.modules.keys().isdisjoint(self._unimported.copy()):
                self._searched, self._unimported = set(), set()
            self._modules = modules
        classes = (each if issubclass(type(each), type) else type(each) for each in arguments)
        if (kinds := tuple(id(each) for each in classes if each not in ATOMS)) not in self._searched:
            search = _Search(self._function, arguments)
            self._found.update(search.run())  # in place, as other threads may be searching too
            self._unimported.update(search.unimported)
            if len(self._searched) >= _MOST_KINDS_OF_ARGUMENTS:
                self._searched = set()
            self._searched.add(kinds)


class _Stop(NamedTuple):
    """Something that the search has reached."""

    thing: Any
    given: tuple[object, ...] = ()
    """If it is a function, the arguments that are known, such as `self`."""
    names: frozenset[str] = frozenset()
    """Those in the code that reached it, any of which may be an attribute of it."""
    library_calls: int = 0


class _Search:
    def __init__(self, function: Callable[..., Any], arguments: tuple[object, ...]) -> None:
        self._first = _Stop(function, arguments)
        self._home = _package(getattr(function, "__module__", None))
        self._words: set[str] = set()
        """Every name and string in the code so far. Any may be asked of a thread-local."""
        self.unimported: set[str] = set()

    def run(self) -> set[Variable]:
        found, waiting = set[Variable](), deque([self._first])
        seen: dict[Hashable, _Stop] = {}  # which also keeps each id from being used again
        while waiting:
            stop = waiting.popleft()
            thing, kind = stop.thing, type(stop.thing)
            if kind is str and thing.isidentifier():
                self._words.add(thing)
            needs_names = kind is not FunctionType or _is_accessor(thing.__code__)
            mark = id(thing), *map(id, stop.given), needs_names and stop.names
            if kind not in ATOMS and seen.setdefault(mark, stop) is stop:
                if variable := Variable.of(thing):
                    found.add(variable)
                waiting += self._next_from(stop)
        words = frozenset(self._words)
        return {each.asked_for(words) for each in found}

    def _next_from(self, stop: _Stop) -> Iterator[_Stop]:
        thing, kind = stop.thing, type(stop.thing)
        if kind is FunctionType:
            yield from self._named_in(stop)
            yield stop._replace(thing=vars(thing).get("__wrapped__"))
        elif kind is MethodType:
            yield stop._replace(thing=thing.__func__, given=(thing.__self__, *stop.given[:1]))
        elif kind is partial:
            yield stop._replace(thing=thing.func, given=(*thing.args, *thing.keywords.values()))
        elif kind in _WRAPPERS:
            yield stop._replace(thing=_WRAPPERS[kind](thing))
        elif kind in (dict, list, tuple):
            if len(thing) <= _MOST_ENTRIES:
                entries = list(thing.values() if kind is dict else thing)
                yield from (stop._replace(thing=each, given=()) for each in entries)
        elif not _WRAPT.isdisjoint(ancestry(kind)):
            yield stop._replace(thing=thing.__wrapped__)
        elif (function := function_behind(thing)) is not None:
            yield stop._replace(thing=function)
        elif kind is not ModuleType or _package(thing.__name__) not in _CLOSED_MODULES:
            yield from _attributes_of(stop)

    def _named_in(self, stop: _Stop) -> Iterator[_Stop]:
        """All that a function's code can name."""
        function: FunctionType = stop.thing
        scope, package = function.__globals__, _package(function.__globals__.get("__name__"))
        is_library = package != self._home and "-packages" in function.__code__.co_filename
        calls = stop.library_calls + 1 if is_library else 0
        if package in _PASSED_OVER or calls > _CALLS_INTO_A_LIBRARY:
            return
        names, its_globals, texts, imports = _contents(function.__code__)
        self._words.update(names, texts)
        things = [scope.get(name) for name in its_globals]
        things += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # it is still empty
                things.append(cell.cell_contents)
        if imports:  # relative or not
            parents = accumulate(f"{part}." for part in (scope.get("__package__") or "").split("."))
            modules = {parent + name for parent in ("", *parents) for name in names}
            things += [sys.modules.get(name) for name in modules]
            self.unimported.update(name for name in modules if name not in sys.modules)
        if _is_accessor(function.__code__):
            names |= stop.names
        for thing in (*things, *stop.given):
            yield _Stop(thing, (), names, calls)


class _Contents(NamedTuple):
    """Of a function's code, and that of the functions inside it."""

    names: frozenset[str]
    globals: frozenset[str]
    texts: frozenset[str]
    imports: bool


@lru_cache(maxsize=4096)
def _contents(code: CodeType) -> _Contents:
    instructions = list(dis.get_instructions(code))
    own = _Contents(
        frozenset(code.co_names),
        frozenset(each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")),
        frozenset(each for each in code.co_consts if type(each) is str and each.isidentifier()),
        any(each.opname == "IMPORT_NAME" for each in instructions),
    )
    for inner in code.co_consts:
        if type(inner) is CodeType:
            own = _Contents(*map(or_, own, _contents(inner)))
    return own


def _is_accessor(code: CodeType) -> bool:
    return code.co_argcount == 0 and len(code.co_names) <= _NAMES_OF_AN_ACCESSOR


def _attributes_of(stop: _Stop) -> Iterator[_Stop]:
    """Those that the code may use, in the object or its classes. None of the object's own code runs."""
    owner, kind = stop.thing, type(stop.thing)
    is_class = issubclass(kind, type)
    classes = [*kind.__mro__[:-1], *(owner.__mro__[:-1] if is_class else ())]
    namespaces = [vars(each) for each in classes if each is not type]
    # A proxy's `__dict__` is that of the object behind it, which it may have to make.
    if not is_class and not any(_passes_on(each) for each in namespaces):
        with suppress(AttributeError, TypeError):  # it has no attributes of its own, or hides them
            namespaces.append(object.__getattribute__(owner, "__dict__"))
    wanted = stop.names | (_IMPLIED_IN_A_CLASS if is_class else _IMPLIED)
    given = () if kind is ModuleType else (owner,)
    for namespace in namespaces:
        for name in namespace.keys() & wanted:
            with suppress(AttributeError, TypeError):  # an empty slot, or one of the class's instances
                found: Any = namespace.get(name)
                if type(found) is str and name.startswith("__"):  # a `__tablename__` names no attribute
                    continue
                is_slot = type(found) is MemberDescriptorType
                yield stop._replace(thing=found.__get__(owner) if is_slot else found, given=given)


def _passes_on(namespace: Any) -> bool:
    return type(namespace.get("__dict__")) is property or "__class__" in namespace


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]
