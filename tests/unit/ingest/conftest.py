"""Reads one file made for the test."""

import pytest

from retrieval.ingest.chunking import chunk_document
from retrieval.ingest.readers import FileReader, Note, ReadOptions, UnparsedDocument, files
from retrieval.ingest.readers.isolation import ReaderProcess


class _LastingProcess(ReaderProcess):
    """Outlives each test's reader, as starting it takes longer than most tests do."""

    def close_for_good(self):
        super().close()

    def close(self):
        pass


@pytest.fixture(scope="session")
def reader_process():
    process = _LastingProcess()
    yield process
    process.close_for_good()


@pytest.fixture
def found(tmp_path, monkeypatch, reader_process):
    """All that reading the file yields, with its documents parsed."""
    monkeypatch.setattr(files, "ReaderProcess", lambda: reader_process)

    def found(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with FileReader(ReadOptions(**options)) as reader:
            return [i.parse() if isinstance(i, UnparsedDocument) else i for i in reader.read(path)]

    return found


@pytest.fixture
def load(found):
    """The documents and problems."""
    return lambda *file, **options: [item for item in found(*file, **options) if not isinstance(item, Note)]


@pytest.fixture
def chunks_of(load):
    def chunks_of(name, content):
        [document] = load(name, content)
        return chunk_document(document)

    return chunks_of
