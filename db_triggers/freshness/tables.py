"""What is known of one table: its verdict, and when it and each of its scopes last changed.

With one scope column, a scope is the value as the trigger spells it. With several it is "column=value",
and "column=*" stands for a change to any value of that column. A reader that pins several columns depends on
a joint scope, "a=1" and "b=2" in one string, which has changed only once each of its parts has.
"""

import weakref
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

from db_triggers.freshness.changes import scope_value
from db_triggers.freshness.rounds import Signal
from db_triggers.names import TableName
from db_triggers.watches.catalog import Verdict
from db_triggers.watches.watch import Watch

UNCHECKED = Verdict("Its triggers have not been checked yet.")
IN_DOUBT = "Its entry in the catalog may have changed, and is about to be checked."
MAX_SCOPES = 4096  # whose last change is remembered, for one table
MAX_JOINT_SCOPES = 100  # for one read of a table
_AND = "\0"  # no column's name can hold it


class TableState:
    def __init__(self, name: TableName) -> None:
        self.name = name
        self.needed: Watch | None = None  # what the installed watch must cover
        self.verdict = UNCHECKED  # a new object whenever the catalog entry has changed
        self.fingerprint: bytes | None = None
        self.in_doubt = False  # until it is examined, its entries are neither served nor outdated
        self.has_warning = False  # whether its verdict's problem has been logged
        self.changed_at = 0
        self.flushed_at = 0  # the last change that may have touched any scope
        self.assumed_at = 0  # the last change that was not a reported write
        self.scopes: OrderedDict[str, int] = OrderedDict()  # oldest first
        self.groups: list[weakref.WeakSet[TableState]] = []  # keeps its part of the relation index alive
        self.awaited: set[Signal] = set()  # each is set, and dropped, at the next change

    @property
    def full_name(self) -> str:
        return str(TableName(self.name.schema or self.verdict.schema, self.name.name))

    @property
    def problem(self) -> str | None:
        """Why nothing read from it may be served or stored just now."""
        return self.verdict.problem or (IN_DOUBT if self.in_doubt else None)

    def scopes_of(self, pins: Mapping[str, Collection[object]]) -> list[str] | None:
        """The scopes of the rows in which each column has one of its values, or `None` for any scope.

        A write reports every scope column of its row, so any one pinned column would do. Nothing here says
        which is the most selective, so all are used, in the watch's order, while the combinations are few.
        """
        types = self.verdict.scope_types
        scopes: list[str] = []
        for column in filter(pins.__contains__, types):
            spelled = [scope_value(types[column], value) for value in pins[column]]
            if not spelled or None in spelled:
                continue
            own = [f"{column}={value}" if len(types) > 1 else f"{value}" for value in spelled]
            if not scopes:
                scopes = own
            elif len(scopes) * len(own) <= MAX_JOINT_SCOPES:
                scopes = [f"{scope}{_AND}{other}" for scope in scopes for other in own]
        return scopes or None

    def scopes_in_log(self, logged: Collection[str]) -> Sequence[str | None]:
        """The scopes that entries of the log outdate. `None` is the whole table."""
        columns = self.verdict.scope_types
        # Each entry names every scope column, unless it was written under another watch.
        if "*" in logged or not columns or not columns.keys() <= {s.rpartition("=")[0] for s in logged}:
            return [None]
        if len(columns) > 1:
            return list(logged)
        [column] = columns
        values = [value for scope in logged if (value := scope.removeprefix(f"{column}=")) != scope]
        return [None] if "*" in values else values

    def note_change(self, scope: str | None, generation: int, *, written: bool) -> None:
        self.changed_at = generation
        if not written:
            self.assumed_at = generation
        while self.awaited:
            if not (signal := self.awaited.pop()).done():
                signal.set_result(None)
        if scope is None:
            self.flushed_at = generation
            self.scopes.clear()
            return
        self.scopes[scope] = generation
        self.scopes.move_to_end(scope)
        if len(self.scopes) > MAX_SCOPES:
            # Forgetting a scope is safe once everything that old counts as changed.
            _, self.flushed_at = self.scopes.popitem(last=False)

    def changed_scopes(self, generation: int) -> list[str] | None:
        if self.in_doubt or self.flushed_at > generation:
            return None
        return list(takewhile(lambda scope: self.scopes[scope] > generation, reversed(self.scopes)))

    def last_change(self, scope: str | None) -> int:
        """The generation at which the scope, or with `None` any row, last may have changed."""
        if scope is None:
            return self.changed_at
        if _AND in scope:
            return min(map(self.last_change, scope.split(_AND)))
        any_value = scope.rpartition("=")[0] + "=*"
        return max(self.flushed_at, self.scopes.get(scope, 0), self.scopes.get(any_value, 0))
