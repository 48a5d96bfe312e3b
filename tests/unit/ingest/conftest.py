"""Reads one file made for the test."""

import pytest

from retrieval.ingest.document import Problem
from retrieval.ingest.readers import ReadOptions, read


@pytest.fixture
def load(tmp_path):
    def load(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [
            item if isinstance(item, Problem) else item.parse() for item in read(path, ReadOptions(**options))
        ]

    return load
