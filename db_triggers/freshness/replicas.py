"""Whether a standby has replayed the changes that this process has heard.

After hearing a change, the listener reads the primary's position in the WAL, which lies past that commit.
A standby that had replayed so far before a load began has given that load the change.
"""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

# Each gives "cluster timeline offset". Offsets can be compared only within one cluster's timeline.
_CLUSTER = "(pg_catalog.pg_control_system()).system_identifier"
# The insert position, as an asynchronous commit is visible before it is written.
WRITTEN = f"""
    SELECT concat_ws(' ', {_CLUSTER}, ('x' || left(pg_catalog.pg_walfile_name(lsn), 8))::bit(32)::int,
                     lsn - '0/0', pg_catalog.current_setting('wal_block_size'),
                     (pg_catalog.pg_control_init()).bytes_per_wal_segment)
    FROM pg_catalog.pg_current_wal_insert_lsn() AS lsn
"""
REPLAYED = f"""
    concat_ws(' ', {_CLUSTER},
              greatest((pg_catalog.pg_control_checkpoint()).timeline_id,
                       (pg_catalog.pg_control_recovery()).min_recovery_end_timeline),
              coalesce(pg_catalog.pg_last_wal_replay_lsn() - '0/0', 0))
"""

MAX_POSITIONS = 1024
MAX_STANDBYS = 64
_PAGE_HEADER, _SEGMENT_HEADER = 24, 40


class Position(NamedTuple):
    cluster: int
    timeline: int
    offset: int

    def reaches(self, other: "Position") -> bool:
        return self[:2] == other[:2] and self.offset >= other.offset


class Replicas:
    """Readers see only whole values, as each is replaced and never changed."""

    def __init__(self) -> None:
        self.replayed: Mapping[str, Position] = {}
        """Where each standby, known by its start time, was last seen."""
        self._written: tuple[tuple[int, Position], ...] = ()  # by generation

    def observe(self, standby: str, answer: str) -> Position:
        position = Position(*map(int, answer.split()))
        others = [each for each in self.replayed.items() if each[0] != standby]
        self.replayed = dict([*others, (standby, position)][-MAX_STANDBYS:])
        return position

    def awaits(self, generation: int) -> bool:
        """Whether to read the primary's position now. Nobody needs it until a standby has been seen."""
        written = self._written
        return bool(self.replayed) and (not written or written[-1][0] < generation)

    def written(self, generation: int, answer: str | None) -> None:
        if answer is None:
            return
        cluster, timeline, offset, page, segment = map(int, answer.split())
        # After a record that fills its page, only the primary counts the next page's header.
        if offset % segment == _SEGMENT_HEADER or offset % page == _PAGE_HEADER:
            offset -= offset % page
        self._written = (
            *self._written[1 - MAX_POSITIONS :],
            (generation, Position(cluster, timeline, offset)),
        )

    def needed(self, generation: int) -> Position | None:
        """A position past every change up to `generation`, or `None` if none has been read yet."""
        written = self._written
        index = bisect_left(written, generation, key=lambda each: each[0])
        return written[index][1] if index < len(written) else None
