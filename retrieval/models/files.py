"""Finds a local model's files: in a folder of the user's, or in the download cache."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from db_triggers.errors import first_line
from retrieval.models.prefixes import Prefixes, prefixes_for
from retrieval.models.protocols import ModelError

_ONNX_FILES = ("model.onnx", "onnx/model.onnx")
_STATIC_FILE = "model.safetensors"
_SETTINGS_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json")
_HUB_TIMEOUT_SECONDS = 5
_SAMPLES = 64


def as_folder(name: str) -> Path | None:
    folder = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on an unknown user)
    return Path(folder).resolve() if name and os.path.isdir(folder) else None  # noqa: PTH112


def onnx_file(folder: Path) -> str:
    for name in _ONNX_FILES:
        if (folder / name).is_file():
            return name
    raise ModelError(f"{folder} holds no model.onnx or onnx/model.onnx; export the model to ONNX there.")


def is_static(folder: Path) -> bool:
    """Whether it holds a Model2Vec model, and no ONNX export of it."""
    if any((folder / name).is_file() for name in _ONNX_FILES):
        return False
    return settings(folder, "config.json").get("model_type") == "model2vec"


def prefixes(folder: Path) -> Prefixes:
    """As sentence-transformers saves them, or else by the name of the folder or of the model in it."""
    prompts = settings(folder, "config_sentence_transformers.json").get("prompts") or {}
    if any(
        saved := Prefixes(prompts.get("query") or "", prompts.get("document") or prompts.get("passage") or "")
    ):
        return saved
    # In Hugging Face's cache, the name is two levels above the files.
    name = folder.parent.parent.name if folder.parent.name == "snapshots" else folder.name
    return prefixes_for(f"{name} {settings(folder, 'config.json').get('_name_or_path')}")


def identity(name: str) -> str:
    """A folder is named by its weights, so that it can be moved, and new weights never meet old vectors."""
    folder = as_folder(name)
    if folder is None:
        return name
    try:
        static = is_static(folder)
        weights = folder / (_STATIC_FILE if static else onnx_file(folder))
        digest = hashlib.sha256()
        for file in sorted(weights.parent.glob(f"{weights.name}*")):
            size = file.stat().st_size
            with file.open("rb") as stream:
                for sample in range(_SAMPLES):
                    stream.seek(size * sample // _SAMPLES)
                    digest.update(stream.read(4096))
    except (ModelError, OSError, ValueError, TypeError):
        return name  # Loading reports it.
    return f"{'static' if static else 'onnx'}:{digest.hexdigest()[:16]}"


def settings(folder: Path, name: str) -> dict[str, Any]:
    file = folder / name
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def cache_folder() -> str:
    from huggingface_hub import constants

    # fastembed's own default is under /tmp, which a restart empties.
    return os.environ.get("FASTEMBED_CACHE_PATH") or constants.HF_HUB_CACHE


def is_downloaded(repository: str, weights: Sequence[str]) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return all(isinstance(try_to_load_from_cache(repository, file, cache_folder()), str) for file in weights)


def download(repository: str, weights: Sequence[str]) -> None:
    """fastembed's own download prints, and sleeps between attempts while a search waits."""
    from huggingface_hub import model_info, snapshot_download
    from huggingface_hub.utils import (  # type: ignore[attr-defined]
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    silence = not are_progress_bars_disabled() and "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ
    if silence:
        disable_progress_bars()
    try:
        model_info(repository, timeout=_HUB_TIMEOUT_SECONDS)
        snapshot_download(repository, allow_patterns=[*weights, *_SETTINGS_FILES], cache_dir=cache_folder())
    except Exception as error:
        raise ModelError(
            f"Cannot download the model {repository} ({first_line(error)}); check access to huggingface.co "
            f"and to {cache_folder()}, or name a folder that holds an ONNX export."
        ) from error
    finally:
        if silence:
            enable_progress_bars()
