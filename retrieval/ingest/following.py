"""Says when there may be work: a folder has settled after a change, or chunks were written."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

from db_triggers import waiting
from db_triggers.errors import InputError, PgfreshError
from db_triggers.names import TableName

QUIET_MILLISECONDS = 400
LONGEST_DELAY_MILLISECONDS = 5000
RETRY_MILLISECONDS = 1000
GLANCE_SECONDS = 0.05
# Without notifications, the database itself has to be asked.
DEAF_SECONDS = 10.0


async def file_changes(paths: Sequence[Path], *, retry: Callable[[], bool]) -> AsyncIterator[None]:
    """Yields once it is watching, after each burst of changes, and every second while `retry` says so."""
    try:
        import watchfiles
    except ImportError:
        raise PgfreshError("Following a folder needs an extra; run: pip install 'pgfresh[watch]'") from None
    targets = await asyncio.to_thread(lambda: [path.resolve() for path in paths])
    if missing := [path for path in targets if not path.exists()]:
        raise InputError(f"{missing[0]} does not exist, so it cannot be followed. Check the path.")

    def concerns_us(_change: object, name: str) -> bool:
        return any(
            Path(name).is_relative_to(target)
            and not any(part.startswith(".") for part in Path(name).relative_to(target).parts)
            for target in targets
        )

    # Editors save by replacing a file, so a single file is followed through its folder.
    folders = {target if target.is_dir() else target.parent for target in targets}
    first = True
    async for changes in watchfiles.awatch(
        *folders,
        watch_filter=concerns_us,
        step=QUIET_MILLISECONDS,
        debounce=LONGEST_DELAY_MILLISECONDS,
        rust_timeout=RETRY_MILLISECONDS,
        yield_on_timeout=True,
        recursive=any(target.is_dir() for target in targets),
        ignore_permission_denied=True,
    ):
        if changes or first or retry():
            first = False
            yield


async def chunk_changes(source: waiting.Source, *, retry: Callable[[], bool]) -> AsyncIterator[None]:
    """Yields at once, and again whenever the listener has heard of a write since the last time."""
    freshness = source.freshness
    # A title is part of each passage, so entities count too.
    tables = [freshness.track(TableName.parse(name)) for name in ("kb_chunk", "kb_entity")]
    await waiting.warm_up(source, tables, waiting.suspend)
    while True:
        generation, began = freshness.generation, time.monotonic()
        yield
        while all(freshness.unchanged(table, None, generation) for table in tables):
            unsure = retry() or any(freshness.doubt(table) for table in tables)
            if unsure and time.monotonic() - began > DEAF_SECONDS:
                break
            await asyncio.sleep(GLANCE_SECONDS)
