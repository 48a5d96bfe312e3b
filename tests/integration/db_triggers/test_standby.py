"""A real standby: it delivers no notifications, and what is read from it is stored once it has caught up."""

from contextlib import closing

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.orm import Session

from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from db_triggers.watches import installation
from pgfresh import Listener, Watch, cached
from retrieval.apps.local_postgres import throwaway_server
from tests.support.shop import PRICE, connect, is_hit, logged, reader, stock, value, warm
from tests.support.standby import standby
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def lagging(postgres_version):
    """A standby that still has the price 10, where its primary has 11."""
    with throwaway_server(version=postgres_version, tcp=True) as primary, connect(primary.url) as db:
        stock(db)
        with standby(primary) as replica:
            replica.catch_up()
            replica.pause()
            db.execute("UPDATE products SET price = 11")
            yield replica


@pytest.fixture
def listener(lagging):
    with Listener(lagging.primary.url, max_staleness=30) as listener:
        yield listener


def test_a_listener_on_a_standby_says_so_and_serves_nothing(lagging):
    with closing(Listener(lagging.url)) as listener, connect(lagging.url) as db:
        with pytest.raises(MisconfiguredError, match=r"standby.*primary's URL"):
            listener.start()
        read = reader(listener, db)
        assert not any(is_hit(read) for _ in range(3))
        assert "standby" in listener.status().tables["products"].reason


def test_of_several_hosts_the_primary_is_chosen(lagging):
    ports = ",".join(conninfo_to_dict(url)["port"] for url in (lagging.url, lagging.primary.url))
    both = make_conninfo(lagging.url, host="127.0.0.1,127.0.0.1", port=ports)
    with Listener(both) as listener, open_psycopg(Dsn.parse(both)) as db:
        assert warm(reader(listener, db)) == 11


def test_a_load_from_a_lagging_standby_is_not_stored(lagging, listener, caplog):
    price = cached(listener, "products", connection="db")(lambda db: value(db))
    with connect(lagging.url) as replica, connect(lagging.primary.url) as primary:
        assert [price(replica), price(replica), price(primary)] == [10, 10, 11]
        assert is_hit(price, primary)
    [warning] = logged(caplog)
    assert "standby" in warning


@pytest.mark.parametrize("commits", [False, True])
def test_a_session_that_routes_reads_to_a_standby_is_found_out(lagging, listener, commits):
    primary, replica = (
        create_engine(url.replace("://", "+psycopg://"), poolclass=NullPool)
        for url in (lagging.primary.url, lagging.url)
    )

    class Routing(Session):
        def get_bind(self, mapper=None, clause=None, **_):
            return primary if clause is None else replica

    @cached(listener, "products", connection="session", vary=lambda: None)
    def price(session):
        found = session.scalar(text(PRICE))
        if commits:
            session.commit()
        return found

    with Routing(primary) as routing, Session(primary) as direct:
        assert [price(routing), price(direct)] == [10, 11]
        assert is_hit(price, direct)


@pytest.mark.parametrize("via", ["notify", "log"])
def test_a_standby_that_has_replayed_what_was_heard_fills_the_cache(own_server, via):
    with connect(own_server.url) as primary, Listener(own_server.url, max_staleness=30) as listener:
        stock(primary, scope="id", via=via)
        primary.execute("CREATE TABLE other (id int)")
        installation.install(primary, Watch("other", via=via))
        with standby(own_server) as replica, connect(replica.url) as db:

            @cached(listener, "products", connection="db", scope="id", strict=True)
            def price(db, id):  # noqa: A002 - named after the scope column
                return value(db, "SELECT price FROM products WHERE id = %s", id)

            def flushed_and_warm(row):
                primary.execute("SELECT pg_current_xact_id()")  # a commit, which sends the WAL on
                return is_hit(price, db, row) and price(db, row)

            assert wait_until(lambda: flushed_and_warm(1)) == 10
            replica.pause()
            primary.execute("SET synchronous_commit = off")
            primary.execute("UPDATE products SET price = 11 WHERE id = 1; INSERT INTO other VALUES (1)")
            primary.execute("RESET synchronous_commit")
            assert [is_hit(price, db, 1) for _ in range(5)] == [False] * 5
            assert warm(price, db, 2) == 20  # its scope has not changed since the standby stopped
            replica.resume()
            assert wait_until(lambda: flushed_and_warm(1)) == 11


def test_a_standby_of_another_cluster_is_never_trusted(lagging, own_server, caplog):
    with connect(own_server.url) as primary, connect(lagging.url) as db, Listener(own_server.url) as listener:
        stock(primary)
        price = cached(listener, "public.products", connection="db", strict=True)(lambda db: value(db))
        assert warm(price, primary) == 10
        assert not any(is_hit(price, db) for _ in range(5))
    assert "another server" in logged(caplog)[-1]
