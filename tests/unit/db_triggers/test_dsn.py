"""Reading connection strings, without connecting."""

import traceback
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict

from db_triggers.dsn import Dsn
from db_triggers.errors import InputError
from pgfresh import Listener


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_any_escaped_password_reaches_both_drivers(password):
    dsn = Dsn.parse(f"postgresql://ann:{quote(password, safe='')}@db.example/shop")
    assert conninfo_to_dict(dsn.conninfo())["password"] == dsn.asyncpg_arguments()["password"] == password
    assert (str(dsn), repr(dsn)) == ("database shop on db.example", "Dsn()")


@pytest.mark.parametrize("password", ["a@b", "a/b", "a:b", "a#b", "a?b", "100%", "%ff", "[a]"])
def test_a_password_pasted_unescaped_is_understood(password):
    options = Dsn.parse(f"postgres://ann:{password}@[::1]:6543/shop?application_name=a@b").options
    expected = {"user": "ann", "password": password, "host": "::1", "port": "6543", "dbname": "shop"}
    assert options == expected | {"application_name": "a@b"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (None, "not text"),
        ("mysql://ann:hunter2@host/shop", "starts with mysql://"),
        ("ann:hunter2@host/shop", "cannot be read"),
        ("password='hunter2", "cannot be read"),
        ("postgresql://ann:hunter2@[::1/shop", "cannot be read"),
        ("postgresql://ann:hunter2", "port"),
        ("postgresql://ann:hunter2@host:70000/shop", "port"),
        ("postgresql://ann:x?hunter2=y@host/shop", "unknown option"),
        ("postgresql://ann:hunter2@host/shop?sslmod=require", "unknown option, sslmod"),
        ("postgresql://ann:hunter2@host/shop?sslmode=yes", "sslmode"),
        ("postgresql://ann:hunter2@host/shop?connect_timeout=soon", "whole number"),
    ],
)
def test_a_mistake_is_named_without_the_password(text, message):
    with pytest.raises(InputError, match=message) as raised:
        Listener(text)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "option",
    [
        *("gssencmode=require", "require_auth=scram-sha-256", "hostaddr=127.0.0.1 sslmode=verify-full"),
        *("sslcertmode=disable", "sslcrldir=/crls", "requirepeer=postgres host=/run"),
        *("channel_binding=require host=/run", "channel_binding=require sslmode=disable"),
    ],
)
def test_a_security_option_that_asyncpg_lacks_is_refused(option):
    with pytest.raises(InputError, match=f"asyncpg cannot .*{option.partition('=')[0]}"):
        Dsn.parse(f"host=db.example {option}").asyncpg_arguments()


@pytest.mark.parametrize(
    "option", ["requirepeer=postgres", "sslcrldir=/crls sslmode=disable", "require_auth=''"]
)
def test_one_that_libpq_would_not_apply_either_is_not(option, monkeypatch):
    monkeypatch.setenv("PGREQUIREAUTH", "md5" if "require_auth" in option else "")
    assert Dsn.parse(f"host=db.example {option}").resolved().asyncpg_arguments()["host"] == "db.example"


def test_hosts_are_tried_as_libpq_would(monkeypatch):
    def attempts(text):
        names = ("host", "port", "target_session_attrs")
        return [" ".join(map(dsn.options.get, names)) for dsn in Dsn.parse(text).resolved().attempts()]

    monkeypatch.setenv("PGHOST", "a,b")
    assert attempts("port=1,2") == ["a 1 primary", "b 2 primary"]
    assert attempts("port=1 target_session_attrs=prefer-standby") == [
        *("a 1 standby", "b 1 standby", "a 1 any", "b 1 any")
    ]
    assert len({attempts("load_balance_hosts=random")[0] for _ in range(40)}) == 2
    with pytest.raises(InputError, match="3 port numbers to 2 hosts"):
        attempts("port=1,2,3")


def test_channel_binding_becomes_full_verification():
    arguments = Dsn.parse(
        "postgresql://db.example?sslmode=require&channel_binding=require"
    ).asyncpg_arguments()
    assert "sslmode=verify-full" in arguments["dsn"]
    assert arguments["ssl"].check_hostname


@pytest.mark.parametrize("seconds", [0, -1, float("inf"), float("nan"), "1"])
def test_the_bound_must_be_a_positive_number(seconds):
    with pytest.raises(InputError, match="max_staleness"):
        Listener("dbname=shop", max_staleness=seconds)
