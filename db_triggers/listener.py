"""The name under which pickles of a status from version 0.1 find their class."""

from db_triggers.listening.listener import ListenerStatus, TableStatus

__all__ = ["ListenerStatus", "TableStatus"]
