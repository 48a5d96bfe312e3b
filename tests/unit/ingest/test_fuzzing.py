"""Whatever is done to a file, reading it gives documents or problems, and never an exception."""

import pytest

from retrieval.ingest.readers import FileReader
from tests.support.fuzzing import fuzz, samples

SAMPLES = samples()


@pytest.mark.usefixtures("found")
@pytest.mark.parametrize("name", SAMPLES)
def test_damaged_files(tmp_path, name):
    runs = 8 if name.endswith((".docx", ".pptx", ".xlsx", ".rst")) else 60
    with FileReader() as reader:
        outcomes = fuzz(reader, tmp_path, name, SAMPLES[name], range(runs))
    assert outcomes["Document"] + outcomes["OutlinedDocument"] > 0
