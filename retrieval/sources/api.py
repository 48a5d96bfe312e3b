"""`kb.sources`: the public face of sources."""

import builtins
from collections.abc import Callable, Iterable, Mapping

from db_triggers.errors import InputError
from db_triggers.watches.installation import LOCK_TIMEOUT
from db_triggers.watches.watch import Value
from retrieval.filters import checked_text
from retrieval.ingest.document import Format
from retrieval.runtime import Runtime
from retrieval.schema import DEFAULT_ENTITY_TYPE
from retrieval.sources import registry
from retrieval.sources.definition import Definition
from retrieval.sources.status import SourceStatus, statuses
from retrieval.sources.threads import in_thread
from retrieval.sources.worker import SyncReport, Worker


class Sources:
    """The tables of your own that a knowledge base mirrors."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def add(
        self,
        table: str,
        *,
        text: str | Iterable[str],
        key: str | Iterable[str] = (),
        title: str | None = None,
        attributes: str | Iterable[str] = (),
        where: Mapping[str, Value | Iterable[Value]] | None = None,
        format: Format | None = None,  # noqa: A002
        entity_type: str = DEFAULT_ENTITY_TYPE,
        name: str | None = None,
        replace: bool = False,
        lock_timeout: float = LOCK_TIMEOUT,
    ) -> bool:
        """Puts a trigger on the table, and returns whether anything had to change. `sync` then fills it in.

        The options are the flags of `pgfresh source add`, and `where` is as for a `Watch`.
        """
        source = Definition.parse(
            table,
            name=name,
            key=key,
            title=title,
            text=text,
            attributes=attributes,
            where=where,
            text_format=format,
            entity_type=entity_type,
        )
        patience = _seconds(lock_timeout)
        changed = await in_thread(
            self._runtime, registry.add, source, replacing=replace, lock_timeout=patience
        )
        await self._runtime.catch_up()
        return changed

    async def list(self) -> builtins.list[SourceStatus]:
        return await in_thread(self._runtime, statuses)

    async def sync(
        self,
        *names: str,
        watch: bool = False,
        progress: Callable[[str, int, int], object] = lambda unit, done, total: None,
    ) -> SyncReport:
        """Brings these sources, or all, up to date. A bad row or source does not raise: see `SyncReport.ok`.

        Args:
            watch: Go on until cancelled, through outages too, and log what goes wrong.
            progress: Without `watch`, is told how many "rows" and then "chunks" are done, and of how many.
        """
        for name in names:
            await in_thread(self._runtime, registry.require, checked_text("name", name))
        worker = Worker(self._runtime, names)
        if watch:
            await worker.keep_syncing()
        try:
            return await worker.sync_once(progress)
        finally:
            await self._runtime.catch_up()

    async def remove(self, name: str, *, lock_timeout: float = LOCK_TIMEOUT) -> int:
        """Takes away its trigger and its documents, and returns how many those were. The table stays."""
        name, patience = checked_text("name", name), _seconds(lock_timeout)
        removed = await in_thread(self._runtime, registry.remove, name, lock_timeout=patience)
        await self._runtime.catch_up()
        return removed


def _seconds(lock_timeout: float) -> float:
    if not isinstance(lock_timeout, int | float) or not 0 < lock_timeout <= 3600:
        raise InputError(f"lock_timeout is a number of seconds up to 3600, not {lock_timeout!r}.")
    return lock_timeout
