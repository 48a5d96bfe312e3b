"""The listener: its thread, its reconnecting and its heartbeat."""
