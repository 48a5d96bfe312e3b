"""Readers that go wrong in the ways that the reader process must outlive."""

import os
import signal

from retrieval.ingest.readers import isolation


def spin(content):
    while True:
        pass


def hoard(content):
    return bytearray(2 * isolation.BASE_MEMORY)


def crash(content):
    os.kill(os.getpid(), signal.SIGKILL)
