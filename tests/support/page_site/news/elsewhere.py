"""What the site knows that is neither in the database nor in the request, and what it has done."""

from contextvars import ContextVar

world = ContextVar("world")
"""Stands for Redis and the clock. The server takes it from a header, which it removes."""
local = ContextVar("local")
"""Stands for the thread-locals in which middleware leaves things."""
edition = ContextVar("edition")
"""A plain value that middleware fetches, and that the request does not show."""


def did(effect):
    world.get()["effects"].append(effect)
