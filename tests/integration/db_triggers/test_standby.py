"""A real standby: it delivers no notifications, and what is read from it is not stored."""

from contextlib import closing

import pytest
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.orm import Session

from db_triggers import Listener
from db_triggers.connect import open_psycopg
from db_triggers.dsn import Dsn
from db_triggers.errors import MisconfiguredError
from retrieval.apps.local_postgres import throwaway_server
from retrieval.cache import cached
from tests.support.shop import PRICE, connect, is_hit, logged, reader, stock, value, warm
from tests.support.standby import standby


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


def test_a_load_from_a_standby_is_not_stored(lagging, listener, caplog):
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

    @cached(listener, "products", connection="session")
    def price(session):
        found = session.scalar(text(PRICE))
        if commits:
            session.commit()
        return found

    with Routing(primary) as routing, Session(primary) as direct:
        assert [price(routing), price(direct)] == [10, 11]
        assert is_hit(price, direct)
