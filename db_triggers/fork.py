"""Lets objects that hold locks, threads or sockets start afresh in a forked child."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterable
from types import MethodType

_hooks = weakref.WeakKeyDictionary[object, Callable[[object], object]]()

is_child = False


def register(method: Callable[[], None]) -> None:
    """Calls a bound method in each forked child, for as long as its object lives.

    It runs while the child has one thread. Locks may have been copied while held.
    """
    assert isinstance(method, MethodType)
    _hooks[method.__self__] = method.__func__


def abandon(owner: object, descriptors: Iterable[int]) -> None:
    """Lets go of the parent's sockets without a word on them.

    Reading one would steal the parent's notifications, and a driver that closes or collects one says
    goodbye to the server. So the objects are never finalised, and their descriptors lead nowhere.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        if descriptor != nowhere:
            os.dup2(nowhere, descriptor, inheritable=False)
    os.close(nowhere)


def _in_child() -> None:
    global is_child
    is_child = True
    for instance, function in list(_hooks.items()):
        function(instance)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
