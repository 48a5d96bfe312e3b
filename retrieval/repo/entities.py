"""Publishing, unpublishing, removing and listing entities by key."""

from collections.abc import AsyncIterator, Collection

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from db_triggers.errors import InputError
from retrieval.filters import UNSTORABLE
from retrieval.repo.engine import Executor, count_changed
from retrieval.repo.visibility import VISIBLE


async def require(executor: Executor, keys: Collection[str]) -> None:
    storable = [key for key in keys if isinstance(key, str) and not UNSTORABLE.search(key)]
    found = await executor.scalars(
        text("SELECT key FROM kb_entity WHERE key = ANY (:keys)"), {"keys": storable}
    )
    known = set(found)
    if unknown := [key for key in keys if not isinstance(key, str) or key not in known]:
        more = f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
        raise InputError(
            f"No document has the key {unknown[0]!r}{more}, so nothing was changed. "
            "A key is a record's id, or a file's path under the folder that was ingested."
        )


async def set_status(
    executor: Executor, keys: Collection[str] | None, status: str, *, was: Collection[str]
) -> int:
    """Of these keys, or of all, changes those whose status is one of `was`."""
    chosen = "" if keys is None else "AND key = ANY (:keys)"
    return await count_changed(
        executor,
        "UPDATE kb_entity SET status = :status WHERE id IN "
        f"(SELECT id FROM kb_entity WHERE status = ANY (:was) {chosen} ORDER BY id FOR NO KEY UPDATE)",
        status=status,
        was=list(was),
        keys=list(keys or ()),
    )


async def set_source(executor: Executor, keys: Collection[str], source: str) -> None:
    statement = text("UPDATE kb_entity SET source = :source WHERE key = ANY (:keys)")
    await executor.execute(statement, {"source": source, "keys": list(keys)})


async def remove(executor: Executor, keys: Collection[str]) -> int:
    return await count_changed(
        executor,
        "DELETE FROM kb_entity "
        "WHERE id IN (SELECT id FROM kb_entity WHERE key = ANY (:keys) ORDER BY id FOR UPDATE)",
        keys=list(keys),
    )


async def keys_from(connection: AsyncConnection, source: str) -> AsyncIterator[str]:
    statement = text("SELECT key FROM kb_entity WHERE source = :source ORDER BY key")
    async with connection.stream_scalars(statement, {"source": source}) as keys:
        async for key in keys:
            yield key


async def referrers(executor: Executor, key: str) -> list[str]:
    statement = text(
        "SELECT e.key FROM kb_link l JOIN kb_entity e ON e.id = l.entity_id "
        f"WHERE target_key = :key AND {VISIBLE} ORDER BY e.key"
    )
    return list(await executor.scalars(statement, {"key": key}))
