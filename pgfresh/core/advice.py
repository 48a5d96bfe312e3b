"""Warnings about the application's code, each given once in a process."""

import logging

logger = logging.getLogger("pgfresh")

_warned: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        logger.warning("%s", message)
