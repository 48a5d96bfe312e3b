"""Copies SQLAlchemy's mapped objects. Their own way of pickling costs more than the query that loads them."""

import sys
from typing import Any

from pgfresh.values.kinds import UncopyableError, ancestry, copy_hooks, is_immutable

_STATE = "_sa_instance_state"
# An object whose state has any of these is more than a row, and is left to SQLAlchemy's own pickling.
_EXTRAS = ("modified", "callables", "info", "parents", "_pending_mutations")


class Blueprint:
    """Makes a detached object with one row's identity, and those of its attributes that cannot change."""

    __slots__ = ("columns", "expired", "key", "manager", "options", "path")

    def __init__(self, state: Any, columns: dict[str, Any]) -> None:
        self.columns = columns
        self.manager = state.manager
        self.key = state.key
        self.options = state.load_options
        self.path = state.load_path
        self.expired = frozenset(state.expired_attributes) or None

    def build(self) -> Any:
        instance = self.manager.new_instance()
        held = instance.__dict__
        held.update(self.columns)
        state = held[_STATE]
        state.key = self.key
        state.identity_token = self.key[2]
        state.load_options = self.options
        state.load_path = self.path
        if self.expired:
            state.expired_attributes.update(self.expired)
        return instance


def reduce(value: Any, unfinished: list[tuple[Any, dict[str, Any]]]) -> Any:
    """As `Pickler.reducer_override`. An object's mutable attributes go into `unfinished`, to be set later."""
    if "sqlalchemy.InstanceState" in ancestry(type(value)):  # a collection refers to its owner's state
        owner = value.object
        return (_state_of, (owner,)) if owner is not None and _is_row(value) else NotImplemented
    if not hasattr(type(value), "_sa_class_manager"):
        return NotImplemented

    state = _state_of(value)
    if state.expired:
        raise UncopyableError(
            f"its result holds a {type(value).__name__} that a commit or rollback has expired, so a copy "
            "would have no values. Load it after the commit, or use expire_on_commit=False."
        )
    if not _is_row(state):
        return NotImplemented
    columns, related = {}, {}
    for name, held in vars(value).items():
        if is_immutable(held):
            columns[name] = held
        elif name != _STATE:
            related[name] = held
    if related:
        unfinished.append((value, related))
    return Blueprint.build, (Blueprint(state, columns),)


def tables_behind(instance: Any) -> list[str]:
    return [table.name for table in _state_of(instance).mapper.tables]


def _state_of(instance: Any) -> Any:
    return sys.modules["sqlalchemy.orm.attributes"].instance_state(instance)


def _is_row(state: Any) -> bool:
    # The mutable extension listens for unpickling, to tie its values to their new owner.
    hooked = state.manager.dispatch.unpickle or copy_hooks(state.class_)
    return state.key is not None and not hooked and not any(map(vars(state).get, _EXTRAS))
