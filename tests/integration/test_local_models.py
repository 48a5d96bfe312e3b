"""The local adapters, with the real default model."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from retrieval.models import files
from retrieval.models.local import DEFAULT_EMBEDDER, LocalEmbedder, LocalReranker, loaded_embedder
from retrieval.models.prefixes import prefixes_for
from retrieval.models.protocols import ModelError, Windowed
from tests.support.openai_server import OpenAIServer


@pytest.fixture(scope="module")
def embedder():
    embedder = LocalEmbedder()
    embedder.embed(["download"])
    return embedder


def run(code, **environment):
    code = "from retrieval.models.local import *\n" + code
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


def test_meaning_brings_texts_together(embedder):
    query, near, far = embedder.embed(["time off for a new baby", "parental leave", "printer drivers"])
    assert query @ near > query @ far + 0.3
    assert query @ query == pytest.approx(1)
    assert embedder.embed([]).shape == (0, 384)


def test_a_vector_depends_on_neither_batch_nor_thread(embedder):
    texts = ["long text " * 60, "short", "退款政策", "of middling length " * 5]
    with ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: embedder.embed([text])[0], texts))
    np.testing.assert_allclose(embedder.embed(texts), alone, atol=1e-5)


@pytest.mark.parametrize(
    "text", ["育儿假有多长？", "如何配置 PostgreSQL", "Как получить возврат", "환불 정책", "😀", "?", ""]
)
def test_illegible_text_gets_zeros(embedder, text):
    assert not embedder.embed([text]).any()


@pytest.mark.parametrize(
    "text", ["refund😀😀", "👍 🎉 ok", "What does 退款 mean?", "café résumé", "TNF-\u03b1", "404", "a\ud800"]
)
def test_english_with_a_little_else_is_read(embedder, text):
    assert embedder.embed([text]).any()


def test_fits_agrees_with_what_the_model_reads(embedder):
    assert isinstance(embedder, Windowed)
    for words, fits in ((253, True), (254, False)):
        cat, dog = "the " * words + "cat", "the " * words + "dog"
        assert embedder.fits(cat) is fits
        assert np.allclose(*embedder.embed([cat, dog]), atol=1e-6) is not fits


def test_a_folder_is_named_by_its_weights(embedder, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    snapshot = Path(try_to_load_from_cache(DEFAULT_EMBEDDER, "config.json", files.cache_folder())).parent
    folder = shutil.copytree(snapshot, tmp_path / "copy")
    copy = LocalEmbedder(str(folder))
    assert copy.name == LocalEmbedder(str(snapshot)).name
    np.testing.assert_allclose(copy.embed(["leave"]), embedder.embed(["leave"]), atol=1e-5)

    (folder / "onnx/model.onnx").write_bytes(b"damaged")
    damaged = LocalEmbedder(str(folder))
    assert damaged.name != copy.name
    with pytest.raises(ModelError, match="Cannot load"):
        damaged.embed(["leave"])


def test_a_static_model_loads_and_gets_the_prompts_in_its_folder(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["[UNK]", "leave", "pay", "question"]
    tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    header = json.dumps({"embeddings": {"dtype": "F32", "shape": [4, 4], "data_offsets": [0, 64]}}).encode()
    table = np.eye(4, dtype="<f4").tobytes()
    (tmp_path / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + table)
    (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')
    (tmp_path / "config_sentence_transformers.json").write_text('{"prompts": {"query": "question "}}')

    static = LocalEmbedder(str(tmp_path))
    assert static.embed(["leave", "pay", "退款"]).tolist() == [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]]
    assert static.embed_queries(["pay"])[0] == pytest.approx([0, 0, 0.5**0.5, 0.5**0.5])
    assert static.fits("leave " * 100)


def test_the_models_that_fastembed_says_need_a_prefix_get_one():
    from fastembed import TextEmbedding

    listed = TextEmbedding.list_supported_models()
    needing = [model["model"] for model in listed if "queries/documents: necessary" in model["description"]]
    assert len(needing) > 10
    assert [name for name in needing if not prefixes_for(name).query] == []


def test_names_that_lead_nowhere(tmp_path):
    with pytest.raises(ModelError, match="neither a folder nor known"):
        LocalEmbedder("no/such-model").embed(["a"])
    with pytest.raises(ModelError, match=r"no model\.onnx"):
        LocalReranker(str(tmp_path)).score("a", ["b"])


def test_once_downloaded_it_is_silent_needs_no_network_and_survives_a_fork(embedder):
    code = """
import os, socket, sys
socket.socket.connect = socket.getaddrinfo = lambda *args, **kwargs: os._exit(3)
embedder = LocalEmbedder()
before = embedder.embed(["leave", "pay"])
if os.fork() == 0:
    sys.exit(0 if abs(embedder.embed(["leave", "pay"]) - before).max() < 1e-5 else 4)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    result = run(code)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_model_that_cannot_be_downloaded(tmp_path):
    with OpenAIServer() as stopped:
        pass
    code = "try: LocalEmbedder().embed(['a'])\nexcept ModelError as error: print(error)"
    result = run(code, HF_ENDPOINT=stopped.url, FASTEMBED_CACHE_PATH=str(tmp_path))
    assert result.stdout.startswith("Cannot download the model")
    assert (result.stdout.count("\n"), result.stderr) == (1, "")


def test_a_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastembed", None)
    with pytest.raises(ModelError, match=r"pip install 'pgfresh\[models\]'"):
        LocalEmbedder("any/model").embed(["a"])


def test_the_models_threads_do_not_spin_between_queries():
    session = loaded_embedder(DEFAULT_EMBEDDER, LocalEmbedder().name).engine.model.model
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
