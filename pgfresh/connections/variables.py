"""Finds the context variables and thread-locals that a function can read, such as the tenant. No I/O.

Python reports no read of one, so this follows the names in the function's code, and in the code that those
lead to. It may find a variable that a call never reads, which costs only hits. It cannot find one behind an
object that is chosen as the code runs, such as an entry of a dictionary.
"""

import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from opcode import opmap
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from pgfresh.connections.handles import describe, first_handle
from pgfresh.core.refusals import Refusal, RefusedError
from pgfresh.values.keys import UnkeyableError, freeze_mapped, freeze_with
from pgfresh.values.kinds import ATOMS, ancestry

# The variables of these packages are in the key in other ways, or cannot change a result.
_PASSED_OVER = sys.stdlib_module_names | {
    *("pgfresh", "db_triggers", "retrieval", "django", "flask", "werkzeug", "asgiref", "anyio"),
    *("sqlalchemy", "psycopg", "psycopg2", "asyncpg", "numpy", "pandas", "pydantic"),
    *("structlog", "loguru", "sentry_sdk", "ddtrace", "opentelemetry", "newrelic", "elasticapm"),
}
# A library's `get_current_tenant()` reads its variable at once. Deeper down are only its own workings.
_CALLS_INTO_A_LIBRARY = 2
_LOCALS = frozenset({"_thread._local", "asgiref.Local", "werkzeug.Local"})
# Code uses these attributes without naming them. The last leads from a Django model to its managers.
_IMPLIED = {"__call__", "__init__", "__enter__", "__getitem__", "__getattr__", "__wrapped__", "manager"}
_WRAPPERS: dict[type, Callable[[Any], object]] = {
    property: lambda each: each.fget,
    cached_property: lambda each: each.func,
    classmethod: lambda each: each.__func__,
    staticmethod: lambda each: each.__func__,
    BuiltinMethodType: lambda each: each.__self__,  # as in `current_tenant = tenant.get`
}
_IMPORT = opmap["IMPORT_NAME"]
_UNSET = object()


class Variable(NamedTuple):
    """A context variable, or some attributes of a thread-local."""

    holder: Any
    attributes: tuple[str, ...] = ()

    def key(self) -> Hashable:
        """For its present value. Raises `RefusedError` if that cannot be compared."""
        holder = self.holder
        if type(holder) is ContextVar:
            name, found = f"the context variable {holder.name!r}", {"": holder.get(_UNSET)}
        else:
            name, found = "a thread-local", {each: getattr(holder, each, _UNSET) for each in self.attributes}
        values = {each: value for each, value in found.items() if value is not _UNSET}
        try:
            return self, freeze_with(_stand_in, values, f"{name}, which it can read,")
        except UnkeyableError as error:
            remedy = "Give vary= whatever it takes from there, or vary=lambda: None if that does not matter."
            raise RefusedError(Refusal(error.cause, remedy)) from None


def _stand_in(value: object) -> object:
    if hasattr(type(value), "_sa_class_manager"):
        return repr(freeze_mapped([value], "it"))
    if first_handle(value) is None:
        return value
    handle = describe(value)  # the state of its connection is in the key already
    return [id(origin) for origin in handle.origins], handle.translation


class Reach:
    """The variables within reach of one function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._found: frozenset[Variable] = frozenset()
        self._modules = 0

    def variables(self, arguments: Iterable[object] = ()) -> frozenset[Variable]:
        """It looks again once more has been imported, as a function may import its helpers when it runs."""
        if (modules := len(sys.modules)) != self._modules:
            self._found |= set(_walk(self._function, tuple(arguments)))
            self._modules = modules
        return self._found


class _Stop(NamedTuple):
    """Something that the walk has reached."""

    thing: Any
    given: tuple[object, ...] = ()
    """If it is a function, the arguments that are known, such as `self`."""
    names: frozenset[str] = frozenset()
    """Those in the code that reached it, any of which may be an attribute of it."""
    texts: frozenset[str] = frozenset()
    """The strings in that code and its caller, which may be passed to `getattr`."""
    library_calls: int = 0


def _walk(function: Callable[..., Any], arguments: tuple[object, ...]) -> Iterator[Variable]:
    home, waiting = _package(getattr(function, "__module__", None)), deque([_Stop(function, arguments)])
    seen: dict[Hashable, _Stop] = {}  # which also keeps each id from being used again
    while waiting:
        stop = waiting.popleft()
        thing, kind = stop.thing, type(stop.thing)
        if kind is ContextVar:
            yield Variable(thing)
        elif not _LOCALS.isdisjoint(ancestry(kind)):
            names = (each for each in stop.names | stop.texts if not callable(getattr(kind, each, None)))
            yield Variable(thing, tuple(sorted(names)))
        mark = id(thing), *map(id, stop.given), stop.texts if kind is FunctionType else stop.names
        if kind in ATOMS or seen.setdefault(mark, stop) is not stop:
            continue
        if kind is FunctionType:
            waiting += _named_in(stop, home)
            waiting.append(stop._replace(thing=vars(thing).get("__wrapped__")))
        elif kind is MethodType:
            waiting.append(stop._replace(thing=thing.__func__, given=(thing.__self__, *stop.given)))
        elif kind is partial:
            given = *thing.args, *thing.keywords.values()
            waiting.append(stop._replace(thing=thing.func, given=given))
        elif kind in _WRAPPERS:
            waiting.append(stop._replace(thing=_WRAPPERS[kind](thing)))
        elif kind is not ModuleType or _package(thing.__name__) not in _PASSED_OVER:
            waiting += _attributes_of(stop)


def _named_in(stop: _Stop, home: str) -> Iterator[_Stop]:
    """All that a function's code can name. `home` is the application's package."""
    function: FunctionType = stop.thing
    scope, package = function.__globals__, _package(function.__globals__.get("__name__"))
    is_library = package != home and "-packages" in function.__code__.co_filename
    calls = stop.library_calls + 1 if is_library else 0
    if package in _PASSED_OVER or calls > _CALLS_INTO_A_LIBRARY:
        return
    names, constants, imports = _contents(function.__code__)
    things = [scope.get(name) for name in names]
    things += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            things.append(cell.cell_contents)
    if imports:  # relative or not
        parents = accumulate(f"{part}." for part in (scope.get("__package__") or "").split("."))
        things += [sys.modules.get(parent + name) for parent in ("", *parents) for name in names]
    texts = frozenset(each for each in (*constants, *things) if type(each) is str and each.isidentifier())
    for thing in (*things, *stop.given):
        yield _Stop(thing, (), names, texts if type(thing) is FunctionType else texts | stop.texts, calls)


@lru_cache(maxsize=4096)
def _contents(code: CodeType) -> tuple[frozenset[str], tuple[object, ...], bool]:
    """Its names, its constants, and whether it imports, with those of the functions inside it."""
    names, constants, imports = frozenset(code.co_names), code.co_consts, _IMPORT in code.co_code[::2]
    for inner in code.co_consts:
        if type(inner) is CodeType:
            its = _contents(inner)
            names, constants, imports = names | its[0], constants + its[1], imports or its[2]
    return names, constants, imports


def _attributes_of(stop: _Stop) -> Iterator[_Stop]:
    """Those that the code may use, in the object or its classes. None of the object's own code runs."""
    owner, kind = stop.thing, type(stop.thing)
    namespaces = [vars(each) for each in (owner if issubclass(kind, type) else kind).__mro__[:-1]]
    with suppress(AttributeError, TypeError):  # it has no attributes of its own, or hides them
        namespaces.append(object.__getattribute__(owner, "__dict__"))
    wanted, given = stop.names | _IMPLIED, () if kind is ModuleType else (owner,)
    for namespace in namespaces:
        for name in namespace.keys() & wanted:
            yield stop._replace(thing=namespace.get(name), given=given)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]
