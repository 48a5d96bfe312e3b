"""Embedding and reranking in this process, with ONNX and static models run by fastembed."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from db_triggers.errors import first_line
from retrieval.models import files
from retrieval.models.legibility import Legibility, without_noise
from retrieval.models.prefixes import Prefixes, prefixes_for
from retrieval.models.protocols import ModelError
from retrieval.models.registry import Registry

DEFAULT_EMBEDDER = "Xenova/all-MiniLM-L6-v2"
DEFAULT_RERANKER = "Xenova/ms-marco-MiniLM-L-6-v2"

# The tokenizer allows 512 tokens, but the model is meant for 256.
_DEFAULT_WINDOW = 256
_DEFAULT_DIMENSIONS = 384
# fastembed cannot be told of a new static model, but loads any folder under the name of one that it knows.
_ANY_STATIC_MODEL = "minishlab/potion-base-8M"


@dataclass(frozen=True)
class LoadedModel:
    engine: Any
    legibility: Legibility
    window: int | None


_embedders = Registry[LoadedModel]()
_rerankers = Registry[LoadedModel]()


class LocalEmbedder:
    """`name` is a model in fastembed's list, or a folder that holds one. It loads on first use.

    The prefixes go before each text. By default they are those that the model is known to ask for.
    """

    def __init__(
        self,
        name: str = DEFAULT_EMBEDDER,
        *,
        query_prefix: str | None = None,
        passage_prefix: str | None = None,
    ) -> None:
        self._source = name
        self._given_prefixes = query_prefix, passage_prefix

    @cached_property
    def name(self) -> str:
        return files.identity(self._source)

    @cached_property
    def _prefixes(self) -> Prefixes:
        with _reporting(f"Cannot load the model {self._source}"):
            folder = files.as_folder(self._source)
            return (files.prefixes(folder) if folder else prefixes_for(self._source)).unless(
                *self._given_prefixes
            )

    def embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Of passages: rows of length one, or zero where the model cannot read the text."""
        model = loaded_embedder(self._source, self.name)
        return self._embed(model, model.engine.passage_embed, self._prefixes.passage, texts)

    def embed_queries(self, texts: Sequence[str]) -> NDArray[np.float32]:
        model = loaded_embedder(self._source, self.name)
        return self._embed(model, model.engine.query_embed, self._prefixes.query, texts)

    def fits(self, text: str) -> bool:
        model = loaded_embedder(self._source, self.name)
        text = self._prefixes.passage + without_noise(text)
        return model.window is None or model.legibility.length(text) <= model.window

    def is_common(self, word: str) -> bool:
        return loaded_embedder(self._source, self.name).legibility.is_one_token(word)

    def _embed(
        self, model: LoadedModel, run: Callable[[list[str]], Any], prefix: str, texts: Sequence[str]
    ) -> NDArray[np.float32]:
        texts = [without_noise(text) for text in texts]
        with _reporting(f"The model {self._source} failed"):
            legible = [row for row, text in enumerate(texts) if model.legibility.can_read(text)]
            vectors = np.zeros((len(texts), _dimensions(model.engine)), np.float32)
            if legible:
                # fastembed batches texts of like length together, and restores their order.
                vectors[legible] = list(run([prefix + texts[row] for row in legible]))
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        np.divide(vectors, lengths, out=vectors, where=lengths > 0)
        return vectors


def _is_static(engine: Any) -> bool:
    """A static model is a table with a vector for each token, and has no network to run."""
    return not hasattr(engine.model, "load_onnx_model")


def _dimensions(engine: Any) -> int:
    return int(engine.model.embeddings.shape[1] if _is_static(engine) else engine.embedding_size)


def loaded_embedder(source: str, name: str) -> LoadedModel:
    """The process's one copy of the model at `source`, whose identity is `name`."""
    return _embedders.get(name, lambda: _load(_open_embedder, source, name))


class LocalReranker:
    """A cross-encoder in fastembed's list, or a folder that holds an ONNX export. It loads on first use."""

    def __init__(self, name: str = DEFAULT_RERANKER) -> None:
        self._source = name

    @cached_property
    def name(self) -> str:
        return files.identity(self._source)

    def score(self, query: str, passages: Sequence[str]) -> list[float]:
        model = _rerankers.get(self.name, lambda: _load(_open_reranker, self._source, self.name))
        query = without_noise(query)
        with _reporting(f"The model {self._source} failed"):
            if not passages or not model.legibility.can_read(query):
                return [0.0] * len(passages)
            logits = np.array(list(model.engine.rerank(query, [without_noise(p) for p in passages])), float)
        return [float(score) for score in np.exp(-np.logaddexp(0, -logits))]


@contextmanager
def _reporting(what: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except ImportError as error:
        raise ModelError(
            f"Local models need an extra ({first_line(error)}); run: pip install 'pgfresh[models]'"
        ) from error
    except Exception as error:  # onnxruntime's and tokenizers' errors share no narrower base.
        raise ModelError(f"{what} ({first_line(error)}); replace its files, or choose another.") from error


def _load(open_model: Callable[[str, str], tuple[Any, int | None]], source: str, name: str) -> LoadedModel:
    # Once the tokenizer's thread pool has run, every forked child prints a warning.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    with _reporting(f"Cannot load the model {source}"):
        engine, window = open_model(source, name)
        tokenizer = engine.model.tokenizer
        truncation = tokenizer.truncation or {}
        if window:
            tokenizer.enable_truncation(window, direction=truncation.get("direction", "right"))
        measure = type(tokenizer).from_str(tokenizer.to_str())
        measure.no_truncation()
        measure.no_padding()
        return LoadedModel(engine, Legibility(measure), window or truncation.get("max_length"))


def _open_embedder(source: str, name: str) -> tuple[Any, int | None]:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    def declare(dimensions: int, pooling: PoolingType, model_file: str) -> None:
        if _description(TextEmbedding, name) is None:
            TextEmbedding.add_custom_model(name, pooling, True, ModelSource(hf=name), dimensions, model_file)

    if folder := files.as_folder(source):
        if files.is_static(folder):
            return _from_folder(TextEmbedding, _ANY_STATIC_MODEL, folder), None
        model_file = files.onnx_file(folder)
        pooling = PoolingType.MEAN
        if files.settings(folder, "1_Pooling/config.json").get("pooling_mode_cls_token"):
            pooling = PoolingType.CLS
        config = files.settings(folder, "config.json")
        dimensions = config.get("hidden_size") or config.get("dim")
        if not dimensions:
            raise ModelError(f"{folder} has no config.json with a hidden_size; copy it from the model.")
        declare(dimensions, pooling, model_file)
        window = files.settings(folder, "sentence_bert_config.json").get("max_seq_length")
        return _from_folder(TextEmbedding, name, folder), window
    if name.lower() == DEFAULT_EMBEDDER.lower():
        declare(_DEFAULT_DIMENSIONS, PoolingType.MEAN, "onnx/model.onnx")
        return _from_hub(TextEmbedding, name), _DEFAULT_WINDOW
    return _from_hub(TextEmbedding, name), None


def _open_reranker(source: str, name: str) -> tuple[Any, None]:
    from fastembed.common.model_description import ModelSource
    from fastembed.rerank.cross_encoder import TextCrossEncoder

    if folder := files.as_folder(source):
        if _description(TextCrossEncoder, name) is None:
            TextCrossEncoder.add_custom_model(name, ModelSource(hf=name), files.onnx_file(folder))
        return _from_folder(TextCrossEncoder, name, folder), None
    return _from_hub(TextCrossEncoder, name), None


def _description(kind: Any, name: str) -> dict[str, Any] | None:
    return next(
        (known for known in kind.list_supported_models() if known["model"].lower() == name.lower()), None
    )


def _from_folder(kind: Any, name: str, folder: Path) -> Any:
    # fastembed creates its cache folder even when it has no use for one.
    return _start(kind, name, cache_dir=str(folder), specific_model_path=str(folder))


def _start(kind: Any, name: str, **options: Any) -> Any:
    """By default ONNX's threads spin for tens of milliseconds after each query, and starve other workers."""
    engine = kind(name, lazy_load=True, **options)
    if _is_static(engine):
        engine.model.load_model()
        return engine
    engine.model.add_extra_session_options = lambda session, _: session.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )
    engine.model.load_onnx_model()
    return engine


def _from_hub(kind: Any, name: str) -> Any:
    description = _description(kind, name)
    if description is None:
        raise ModelError(
            f"The model {name!r} is neither a folder nor known to fastembed; name a folder that holds "
            f"an ONNX export, or one of fastembed's {kind.__name__}.list_supported_models()."
        )
    repository = description["sources"]["hf"]
    weights = [description["model_file"], *description["additional_files"]]
    if files.is_downloaded(repository, weights):
        with suppress(ValueError):  # An interrupted download left the tokenizer out.
            return _start(kind, name, cache_dir=files.cache_folder(), local_files_only=True)
    files.download(repository, weights)
    return _start(kind, name, cache_dir=files.cache_folder(), local_files_only=True)
