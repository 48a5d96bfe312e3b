"""Says when there may be work: a folder has settled after a change, or chunks were written."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, suppress
from pathlib import Path

from db_triggers.errors import InputError, PgfreshError
from db_triggers.freshness import waiting
from db_triggers.names import TableName

QUIET_MILLISECONDS = 400
LONGEST_DELAY_MILLISECONDS = 5000
RETRY_MILLISECONDS = 1000
# Without notifications, the database itself has to be asked.
DEAF_SECONDS = 10.0


async def file_changes(paths: Sequence[Path], *, retry: Callable[[], bool]) -> AsyncIterator[None]:
    """Yields once it is watching, after each burst of changes, and every second while `retry` says so."""
    try:
        import watchfiles
    except ImportError:
        raise PgfreshError("Following a folder needs an extra; run: pip install 'pgfresh[watch]'") from None
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist, so it cannot be followed. Check the path.")
    # The system follows a folder, not its name, so one that a build has replaced must be found again.
    while True:
        places, first = _Places(paths), True
        if not places.folders:
            await asyncio.sleep(RETRY_MILLISECONDS / 1000)
            continue
        bursts = watchfiles.awatch(
            *places.folders,
            watch_filter=places.concern,
            step=QUIET_MILLISECONDS,
            debounce=LONGEST_DELAY_MILLISECONDS,
            rust_timeout=RETRY_MILLISECONDS,
            yield_on_timeout=True,
            recursive=places.recursive,
            ignore_permission_denied=True,
        )
        try:
            async with aclosing(bursts):
                async for changes in bursts:
                    # A new folder may have the inode of the one that was deleted.
                    deleted = {Path(name) for change, name in changes if change.name == "deleted"}
                    if deleted & places.folders.keys() or _Places(paths).folders != places.folders:
                        break
                    if changes or first or retry():
                        first = False
                        yield
        except FileNotFoundError:  # it went again before the watch began
            await asyncio.sleep(RETRY_MILLISECONDS / 1000)


class _Places:
    """What the paths lead to at this moment."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._targets = [path.resolve() for path in paths]
        self.recursive = any(target.is_dir() for target in self._targets)
        self.folders: dict[Path, int] = {}
        """Each with its inode."""
        for target in self._targets:
            # Editors save by replacing a file, so a single file is followed through its folder.
            folder = target if target.is_dir() else target.parent
            with suppress(OSError):
                self.folders[folder] = folder.stat().st_ino

    def concern(self, _change: object, name: str) -> bool:
        path = Path(name)
        return path in self.folders or any(
            path.is_relative_to(target) and not any(p.startswith(".") for p in path.relative_to(target).parts)
            for target in self._targets
        )


async def chunk_changes(feed: waiting.Feed, *, retry: Callable[[], bool]) -> AsyncIterator[None]:
    """Yields at once, and again whenever the listener has heard of a write since the last time."""
    freshness = feed.freshness
    # A title is part of each passage, so entities count too.
    tables = [freshness.track(TableName.parse(name)) for name in ("kb_chunk", "kb_entity")]
    await waiting.warm_up(feed, tables, waiting.ASYNCIO)
    while True:
        generation = freshness.generation
        yield
        while not await waiting.for_change(feed, tables, generation, DEAF_SECONDS):
            if retry() or any(freshness.problem(table) for table in tables):
                break
