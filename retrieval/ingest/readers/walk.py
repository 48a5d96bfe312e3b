"""Finds the files under a path."""

import os
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from retrieval.ingest.document import Problem, storable
from retrieval.ingest.readers.formats import SUFFIXES, lacks_extra
from retrieval.ingest.readers.unparsed import Skipped


class File(NamedTuple):
    path: Path
    key: str


def total_bytes(path: str | os.PathLike[str]) -> int:
    total = 0
    for found in files(Path(path)):
        if isinstance(found, File):
            with suppress(OSError):
                total += found.path.stat().st_size
    return total


def files(root: Path) -> Iterator[File | Skipped | Problem]:
    """In a stable order. What a folder merely holds may be skipped, but a file that was named may not."""
    try:
        is_folder = stat.S_ISDIR(root.stat().st_mode)
    except OSError as error:
        yield Problem(str(root), None, unreadable(error))
        return
    if is_folder:
        yield from _files_in(root, "")
    elif root.suffix.lower() in SUFFIXES:
        yield File(root, _key(root.name))
    else:
        known = ", ".join(sorted(SUFFIXES))
        yield Problem(str(root), None, f"This kind of file cannot be read; convert it to one of {known}.")


def _files_in(folder: Path, prefix: str) -> Iterator[File | Skipped | Problem]:
    try:
        with os.scandir(folder) as listing:
            children = sorted(map(_describe, listing))
    except OSError as error:
        yield Problem(str(folder), None, unreadable(error))
        return
    for name, is_folder, leads_to_folder in children:
        child, key = folder / name, _key(prefix + name)
        suffix = child.suffix.lower()
        if name.startswith((".", "~$")):
            continue
        if is_folder:
            yield from _files_in(child, f"{key}/")
        elif suffix not in SUFFIXES:
            yield Skipped("link to a folder" if leads_to_folder else storable(suffix) or "no suffix", key)
        # An ingest of PDFs without the extra has always failed, and scripts may rely on that.
        elif suffix != ".pdf" and lacks_extra(suffix):
            yield Skipped(suffix, key, needs_extra=True)
        else:
            yield File(child, key)


def _describe(child: os.DirEntry[str]) -> tuple[str, bool, bool]:
    """Its name, whether it is a folder, and whether it is one or links to one."""
    with suppress(OSError):  # A link may lead in a circle.
        return child.name, child.is_dir(follow_symlinks=False), child.is_dir()
    return child.name, False, False


def _key(name: str) -> str:
    """macOS spells accents apart from their letters, and a key must not depend on the machine."""
    return unicodedata.normalize("NFC", name)


def unreadable(error: OSError) -> str:
    return f"It cannot be read ({error.strerror or error}); check the path and its permissions."
