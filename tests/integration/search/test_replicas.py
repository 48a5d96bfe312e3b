"""Searches on a real standby, with the listener on its primary."""

from retrieval import migrate
from tests.support.knowledge import add, keys
from tests.support.shop import connect
from tests.support.standby import standby
from tests.support.waiting import await_until


async def test_a_search_is_stored_only_once_the_standby_has_replayed_what_was_heard(own_server, make_kb):
    migrate.upgrade(own_server.url, advise=lambda _: None)
    with connect(own_server.url) as primary:
        add(primary, "coat", "wool coat")
        with standby(own_server) as replica:
            kb = make_kb(database_url=replica.url, listener_database_url=own_server.url, embedding=None)

            async def hit():
                primary.execute("SELECT pg_current_xact_id()")  # a commit, which sends the WAL on
                before = kb.cache.hits
                outcome = await kb.search("wool", strict=True)
                return kb.cache.hits > before and sorted(keys(outcome))

            assert await await_until(hit) == ["coat"]
            replica.pause()
            add(primary, "sock", "wool sock")
            assert [await hit() for _ in range(5)] == [False] * 5
            replica.resume()
            assert await await_until(hit) == ["coat", "sock"]
            await kb.close()
