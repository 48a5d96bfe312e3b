"""Whether a hook that SQLAlchemy calls before each statement could send one of its own. No I/O.

One that sets the tenant for only some callers shows nothing while it runs for the others, and a function's
hit does not run it at all. Most hooks only count or time statements, so their code is read: a hook is
harmless if it takes nothing but plain facts from the arguments that lead to the connection.
"""

import dis
from collections.abc import Collection
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any

# The positions of the connection, the cursor and the execution context among each event's arguments.
EVENTS = {"before_execute": (0,), "before_cursor_execute": (0, 1, 4)}

_NAMES = ("conn", "cursor", "context")  # with named=True
_FACTS = frozenset(
    """info engine dialect compiled statement parameters executemany closed in_transaction name
    get_execution_options isinsert isupdate isdelete isddl is_crud is_text""".split()
)
_WRAPPED = ("orig_fn", "fn", "strong_fn")
_VARARGS, _VARKEYWORDS = 0x4, 0x8


def may_send(hook: Any, positions: tuple[int, ...], watchers: tuple[str, ...]) -> bool:
    """`watchers` are the packages whose hooks are known to be harmless."""
    bound = 0
    while True:
        if isinstance(hook, partial):
            hook, bound = hook.func, bound + len(hook.args)
        elif isinstance(hook, MethodType):
            hook, bound = hook.__func__, bound + 1
        elif (getattr(hook, "__module__", None) or "").startswith(watchers):
            return False
        elif not isinstance(hook, FunctionType):
            if not isinstance(type(hook).__call__, FunctionType):
                return True
            hook, bound = type(hook).__call__, bound + 1
        elif inner := _wrapped_by_sqlalchemy(hook):
            hook = inner
        else:
            return _uses(hook.__code__, tuple(bound + each for each in positions))


def _wrapped_by_sqlalchemy(hook: FunctionType) -> object:
    if not hook.__globals__.get("__name__", "").startswith("sqlalchemy."):
        return None
    cells = dict(zip(hook.__code__.co_freevars, hook.__closure__ or (), strict=True))
    return next((cells[name].cell_contents for name in _WRAPPED if name in cells), None)


@lru_cache(maxsize=256)
def _uses(code: CodeType, positions: tuple[int, ...]) -> bool:
    count, every = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    named = {name for n, name in enumerate(code.co_varnames[:every]) if name in _NAMES or n in positions}
    collected = code.co_varnames[
        every : every + bool(code.co_flags & _VARARGS) + bool(code.co_flags & _VARKEYWORDS)
    ]
    forbidden = [*_NAMES, *(position - count for position in positions)]
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "NOP")]
    for at, step in enumerate(steps):
        if step.opcode not in (*dis.haslocal, *dis.hasfree):
            continue
        # Some instructions load two variables, and what follows takes from the last.
        *others, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
        if any(name in named or name in collected for name in others):
            return True
        if last in named and not _takes_a_fact(steps[at + 1]):
            return True
        if last in collected and not _takes_one(steps[at + 1 : at + 3], forbidden):
            return True
    return False


def _takes_a_fact(step: dis.Instruction) -> bool:
    return step.opname == "STORE_ATTR" or (
        step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _FACTS
    )


def _takes_one(steps: list[dis.Instruction], forbidden: Collection[object]) -> bool:
    """As in `args[2]` or `kwargs["statement"]`."""
    key, subscript = steps[0], steps[-1]
    is_constant = key.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
    is_one = isinstance(key.argval, str) or (isinstance(key.argval, int) and key.argval >= 0)
    is_subscript = subscript.opname == "BINARY_SUBSCR" or subscript.argrepr == "[]"
    return is_constant and is_one and is_subscript and key.argval not in forbidden
