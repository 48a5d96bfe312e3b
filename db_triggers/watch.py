"""The name under which pickles of a `Watch` from version 0.1 find their constructor."""

from db_triggers.watches.watch import decode_filter

__all__ = ["decode_filter"]
