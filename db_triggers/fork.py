"""Lets objects that hold locks, threads or sockets start afresh in a forked child."""

import ctypes
import os
import weakref
from collections.abc import Iterable
from typing import Protocol


class Forkable(Protocol):
    def _after_fork(self) -> None:
        """Runs in the child while it has one thread. Locks may have been copied while held."""


_registered: weakref.WeakSet[Forkable] = weakref.WeakSet()


def register(instance: Forkable) -> None:
    _registered.add(instance)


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
    for instance in list(_registered):
        instance._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
