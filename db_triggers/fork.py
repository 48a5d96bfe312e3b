"""Lets objects that hold locks, threads or sockets start afresh in a forked child."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable, Iterable
from types import MethodType

from db_triggers.threads import OsLock

_hooks = weakref.WeakKeyDictionary[object, Callable[[object], object]]()
_pid = os.getpid()
# One for each process, since a lock that was copied by a fork may be held.
_noticing: dict[int, OsLock] = {}

is_child = False


def register(method: Callable[[], None]) -> None:
    """Calls a bound method in each forked child, for as long as its object lives.

    It runs before any other thread gets past `notice`. Locks may have been copied while held.
    """
    assert isinstance(method, MethodType)
    notice()
    _hooks[method.__self__] = method.__func__


def notice() -> None:
    """Runs the hooks if this is a new process. A fork that is made in C, as uWSGI's is, does not tell Python.

    Call it before taking a lock that the listener shares, or waiting for a thread. A plain hit need not:
    the parent's lease is good until it runs out, and anything stricter needs a catch-up.
    """
    if (pid := os.getpid()) != _pid:
        with _noticing.setdefault(pid, OsLock()):
            if pid != _pid:
                _in_child()


def _in_child() -> None:
    global _pid, is_child
    is_child = True
    for instance, function in list(_hooks.items()):
        function(instance)
    _pid = os.getpid()


def is_unsafe_to_start_threads() -> bool:
    """Whether uWSGI is yet to fork workers from this process.

    It forks without holding the GIL. If another thread has that at the time, the worker hangs for good.
    """
    uwsgi = sys.modules.get("uwsgi")
    if uwsgi is None or not hasattr(uwsgi, "worker_id"):
        return False
    return not (uwsgi.worker_id() or uwsgi.mule_id() or uwsgi.i_am_the_spooler())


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


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)  # in a new namespace, it may have its parent's pid
