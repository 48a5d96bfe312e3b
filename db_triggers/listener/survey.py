"""Keeps each tracked table's verdict in step with the catalog, a group of tables at a time.

Examining a few thousand tables takes longer than any request should wait. So each group has a tripwire of
its own, and only the groups that tripped are examined. Those that a heartbeat has no time for are put in
doubt, which stops their hits but outdates nothing, and are examined between heartbeats.
"""

import weakref
from collections import deque
from collections.abc import Callable

from db_triggers.freshness.generations import Freshness, TableState
from db_triggers.listener.link import Link, Pulse
from db_triggers.listener.tripwire import Coverage
from db_triggers.watches import catalog

GROUP_SIZE = 32
# A heartbeat starts on no further group once it has spent this many seconds on them.
BUDGET = 0.01
# Behind a pooler, each backend's tripwire has a value of its own.
MAX_BACKENDS = 256


class _Group:
    def __init__(self) -> None:
        self.tables = weakref.WeakSet[TableState]()
        self.size: int | None = None  # when it was last examined, unless a table has joined since
        self.coverage = Coverage()
        self.calm: str | None = None  # its tripwire, as read before the latest examination was called for


class Survey:
    def __init__(self, freshness: Freshness, on_verdict: Callable[[TableState], None]) -> None:
        self.coverage = Coverage()
        self.calm: deque[str] = deque(maxlen=MAX_BACKENDS)
        """Values of the heartbeat's tripwire that have been acted on."""
        self.backlog: dict[_Group, None] = {}
        """The groups that are still to be examined, in order."""
        self._freshness = freshness
        self._on_verdict = on_verdict
        self._groups: list[_Group] = []
        self._grouped = weakref.WeakSet[TableState]()
        self._residue: str | None = None
        self._roster: tuple[int, int] | None = None
        self._judging = False

    @property
    def settled(self) -> bool:
        """Whether every table that can be served is in the coverage, and no new one awaits a heartbeat."""
        return not self._judging and self._roster == self._freshness.roster

    async def follow(self, link: Link, pulse: Pulse) -> None:
        """Afterwards, each table that may have changed before the pulse has been examined or is in doubt."""
        freshness, coverage = self._freshness, self.coverage
        began, roster = freshness.clock(), freshness.roster
        tripped = pulse.tripwire not in self.calm or pulse.residue != self._residue
        if not tripped and roster == self._roster:
            return
        suspects = self._regroup() if roster != self._roster else []
        if tripped:
            tripwire = await link.arm(coverage, pulse)
            suspects += await self._tripped_groups(link)

        due = [group for group in dict.fromkeys(suspects) if group not in self.backlog]
        self.backlog.update(dict.fromkeys(due))
        for position, group in enumerate(due):
            if position == 0 or freshness.clock() - began < BUDGET:
                await self._examine(link, group)
        freshness.doubt([table for group in self.backlog for table in group.tables if not table.in_doubt])

        if tripped and tripwire is not None and tripwire not in self.calm and self.coverage is coverage:
            self.calm.append(tripwire)
        self._residue, self._roster = pulse.residue, roster

    async def examine_next(self, link: Link) -> None:
        await self._examine(link, next(iter(self.backlog)))

    def _regroup(self) -> list[_Group]:
        """Finds a group for each new table, and returns those that have gained or lost one."""
        new = [table for table in self._freshness.tables if table not in self._grouped]
        self._grouped.update(new)
        while new:
            group = next((group for group in self._groups if len(group.tables) < GROUP_SIZE), None)
            if group is None:
                self._groups.append(group := _Group())
            room = GROUP_SIZE - len(group.tables)
            group.tables.update(new[:room])
            del new[:room]
            group.size = None
        return [group for group in self._groups if len(group.tables) != group.size]

    async def _tripped_groups(self, link: Link) -> list[_Group]:
        if len(self._groups) <= 1:
            return self._groups
        tripwires = await link.tripwires([group.coverage for group in self._groups])
        tripped = []
        for group, tripwire in zip(self._groups, tripwires, strict=True):
            if tripwire is None or tripwire != group.calm:
                group.calm = tripwire
                tripped.append(group)
        return tripped

    async def _examine(self, link: Link, group: _Group) -> None:
        """Takes the group's fingerprints, and judges anew the tables whose catalog entries changed."""
        freshness, tables = self._freshness, list(group.tables)
        found = {tables[row.position - 1]: row for row in await link.fingerprints([t.name for t in tables])}
        digests = {table: found[table].digest if table in found else None for table in tables}
        suspects = freshness.suspects(digests)
        # This sees a later catalog than the fingerprint did. If they differ, the next heartbeat tells.
        families = await link.inspect([table.name for table in suspects]) if suspects else []

        self._judging = True
        for table, family in zip(suspects, families, strict=True):
            freshness.judged(table, catalog.judge(table.name, family, pooled=link.pooled), digests[table])
        if (coverage := Coverage.of(tables, found)) != group.coverage:
            # A tripwire vouches only for what it covered, so the next heartbeat comes back to this group.
            group.coverage, group.calm = coverage, None
            self.calm.clear()
            self.coverage = Coverage.merged([each.coverage for each in self._groups])
        self._judging = False

        freshness.trust(tables)
        group.size = len(tables)
        del self.backlog[group]
        if not self.backlog:
            freshness.distance.forget(freshness.clock())
        for table in suspects:
            self._on_verdict(table)
