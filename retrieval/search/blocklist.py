"""Which entities are restricted, cached one entity at a time.

Search does not go through this. It tests `kb_blocked` in its own statement, so that the block and
the content come from one snapshot, and its cached results depend on that table too.
"""

from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

from db_triggers.errors import InputError
from db_triggers.freshness.waiting import Feed
from db_triggers.names import TableName
from pgfresh.core.calls import Call
from pgfresh.core.loads import Load
from pgfresh.core.memo import Memo
from pgfresh.core.store import Store
from retrieval.repo.search import is_blocked
from retrieval.search.reading import Reader, guard_for


class Blocklist:
    def __init__(self, cache: Store[int, bool], feed: Feed, engine: AsyncEngine, timeout: float) -> None:
        self._memo = Memo(cache, feed, [TableName.parse("kb_blocked")], name="the blocklist")
        self._engine = engine
        self._timeout = timeout

    async def contains(self, entity_id: int, *, bypass: bool) -> bool:
        if type(entity_id) is not int or abs(entity_id) >= 2**63:
            raise InputError(f"An entity id is a whole number, not {entity_id!r:.40}.")
        if entry := self._memo.peek(entity_id):
            return entry.value
        async with AsyncSession(self._engine) as session:
            reader = Reader(session, timeout=self._timeout)

            async def load(_: Load) -> bool:
                async with reader.open() as executor:
                    return await is_blocked(executor, entity_id)

            scope = ("entity_id", entity_id)
            return await self._memo.fetch(
                Call(entity_id, load, guard=guard_for(self._memo.feed), scope=scope, bypass=bypass)
            )
