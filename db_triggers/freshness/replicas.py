"""Whether a standby has replayed the changes that this process has heard.

After hearing a change, the listener reads the primary's position in the WAL, which lies past that commit.
A standby that had replayed so far before a load began has given that load the change.

That position may also lie past records that no commit has flushed yet, which on a quiet primary reach the
standby only seconds later. So it is as good if the standby has seen every transaction end that had by then.
"""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

# Each gives "cluster timeline offset transaction". The last two can be compared only within one timeline.
_CLUSTER = "(pg_catalog.pg_control_system()).system_identifier"
# The insert position, as an asynchronous commit is visible before it is written.
WRITTEN = f"""
    SELECT concat_ws(' ', {_CLUSTER}, ('x' || left(pg_catalog.pg_walfile_name(lsn), 8))::bit(32)::int,
                     lsn - '0/0', pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot()),
                     pg_catalog.current_setting('wal_block_size'),
                     (pg_catalog.pg_control_init()).bytes_per_wal_segment)
    FROM pg_catalog.pg_current_wal_insert_lsn() AS lsn
"""
REPLAYED = f"""
    pg_catalog.concat_ws(' ', {_CLUSTER},
              greatest((pg_catalog.pg_control_checkpoint()).timeline_id,
                       (pg_catalog.pg_control_recovery()).min_recovery_end_timeline),
              coalesce(pg_catalog.pg_last_wal_replay_lsn() - '0/0', 0),
              pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()))
"""

MAX_POSITIONS = 1024
MAX_STANDBYS = 64
_PAGE_HEADER, _SEGMENT_HEADER = 24, 40


class Position(NamedTuple):
    cluster: int
    timeline: int
    offset: int
    transaction: int
    """On a primary, no transaction from this one on has ended. On a standby, all before it have."""

    @classmethod
    def parse(cls, answer: str) -> "Position":
        return cls(*map(int, answer.split()))

    def reaches(self, other: "Position") -> bool:
        is_past = self.offset >= other.offset or self.transaction >= other.transaction
        return is_past and self[:2] == other[:2]


class Replicas:
    """Readers see only whole values, as each is replaced and never changed."""

    def __init__(self) -> None:
        self.replayed: Mapping[str, Position] = {}
        """Where each standby, known by its start time, was last seen."""
        self._written: tuple[tuple[int, Position], ...] = ()  # by generation

    def observe(self, standby: str, position: Position) -> None:
        others = [each for each in self.replayed.items() if each[0] != standby]
        self.replayed = dict([*others, (standby, position)][-MAX_STANDBYS:])

    def forget_primary(self) -> None:
        self._written = ()

    def follows_primary(self, position: Position) -> bool | None:
        """Whether a standby is in the primary's cluster and timeline. `None` until those have been read."""
        written = self._written
        return written[-1][1][:2] == position[:2] if written else None

    def awaits(self, generation: int) -> bool:
        """Whether to read the primary's position now. Nobody needs it until a standby has been seen."""
        written = self._written
        return bool(self.replayed) and (not written or written[-1][0] < generation)

    def written(self, generation: int, answer: str | None) -> None:
        if answer is None:
            return
        cluster, timeline, offset, transaction, page, segment = map(int, answer.split())
        # After a record that fills its page, only the primary counts the next page's header.
        if offset % segment == _SEGMENT_HEADER or offset % page == _PAGE_HEADER:
            offset -= offset % page
        self._written = (
            *self._written[1 - MAX_POSITIONS :],
            (generation, Position(cluster, timeline, offset, transaction)),
        )

    def needed(self, generation: int) -> Position | None:
        """A position past every change up to `generation`, or `None` if none has been read yet."""
        written = self._written
        index = bisect_left(written, generation, key=lambda each: each[0])
        return written[index][1] if index < len(written) else None
