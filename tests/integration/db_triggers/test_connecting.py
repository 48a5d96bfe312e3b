"""Every connection string that people paste reaches a real server, through both drivers."""

import logging
import socket
import ssl
import subprocess
import traceback
from contextlib import closing, nullcontext
from urllib.parse import quote

import pytest
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from db_triggers.connect import open_asyncpg, open_psycopg
from db_triggers.dsn import Dsn
from pgfresh import Listener, PgfreshError
from pgfresh.sqlalchemy import attach
from retrieval.apps.local_postgres import throwaway_server
from retrieval.apps.local_postgres.account import Account
from retrieval.repo.engine import make_engine
from tests.support.attached import engine_for
from tests.support.shop import connect, reader, stock, value, warm
from tests.support.waiting import wait_until

PASSWORD = "hunter2 p@ss/w:rd#?%&'\\é"
WHO = "SELECT current_user::text, ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"


def certify(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True)
    key.chmod(0o600)
    for path in (key, certificate):
        Account.for_server().take(path)
    return certificate


@pytest.fixture(scope="module")
def parts(postgres_version):
    """What goes into the templates below, for a server that offers TLS and asks for passwords."""
    with throwaway_server(version=postgres_version, tcp=True) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        trusted, stranger = certify(server.data, "server"), certify(server.data, "stranger")
        with connect(server.url) as db:
            db.execute(sql.SQL("CREATE ROLE ann LOGIN PASSWORD {}").format(PASSWORD))
            db.execute("ALTER SYSTEM SET ssl = on")
            db.execute("SELECT pg_reload_conf()")
            wait_until(lambda: value(db, "SHOW ssl") == "on")
            folder = value(db, "SHOW unix_socket_directories").strip('"')
        port, login = conninfo_to_dict(server.url)["port"], f"ann:{quote(PASSWORD, safe='')}"
        yield {
            "login": login,
            "raw": PASSWORD,
            "port": port,
            "deaf": deaf.getsockname()[1],
            "url": f"postgresql://{login}@127.0.0.1:{port}/postgres",
            "pairs": make_conninfo(user="ann", password=PASSWORD, dbname="postgres", port=port),
            "folder": folder,
            "escaped_folder": quote(folder, safe=""),
            "trusted": trusted,
            "stranger": stranger,
        }


@pytest.mark.parametrize(
    ("template", "encrypted"),
    [
        ("postgres://{login}@127.0.0.1:{port}/postgres", True),
        ("postgresql+asyncpg://{login}@127.0.0.1:{port}/postgres?ssl=require", True),
        ("postgresql+psycopg://ann:{raw}@127.0.0.1:{port}/postgres?connect_timeout=5", True),
        ("{pairs} host=127.0.0.1 sslmode=require connect_timeout=5", True),
        ("{pairs} hostaddr=127.0.0.1 sslmode=disable", False),
        ("{pairs} host=127.0.0.1,127.0.0.1", True),
        ("{url}?sslmode=disable&pgbouncer=true&options=-c%20search_path%3Dpublic", False),
        ("{url}?sslmode=verify-full&sslrootcert={trusted}", True),
        ("{url}?sslmode=require&channel_binding=require&sslrootcert={trusted}", True),
        ("postgresql://{login}@/postgres?host={folder}&port={port}", False),
        ("postgresql://{login}@{escaped_folder}:{port}/postgres", False),
        ("{pairs} host={folder}", False),
        ("postgresql://{login}@127.0.0.1:{deaf},127.0.0.1:{port}/postgres", True),
        ("postgresql+asyncpg://{login}@/postgres?host=127.0.0.1:{deaf}&host=127.0.0.1:{port}", True),
    ],
)
async def test_it_connects(parts, template, encrypted):
    text = template.format(**parts)
    with open_psycopg(Dsn.parse(text)) as db:
        assert db.execute(WHO).fetchone() == ("ann", encrypted)
    connection = await open_asyncpg(Dsn.parse(text), application_name="test")
    try:
        assert tuple(await connection.fetchrow(WHO)) == ("ann", encrypted)
    finally:
        await connection.close()
    async with Listener(text) as listener:
        assert listener.status().serving


@pytest.mark.parametrize(
    ("template", "remedy"),
    [
        ("postgresql://{login}wrong@127.0.0.1:{port}/postgres", "Check the user and the password"),
        ("{url}_absent", "Create it"),
        ("postgresql://{login}@127.0.0.1:{deaf}/postgres", "Start the server"),
        ("{url}?sslmode=verify-full&sslrootcert={stranger}", "Check sslmode and sslrootcert"),
        ("{url}?sslmode=require&sslrootcert={stranger}", "Check sslmode and sslrootcert"),
        ("{url}?sslmode=verify-full&sslrootcert=system", "Check sslmode and sslrootcert"),
        ("{url}?sslmode=verify-full&sslrootcert={trusted}.absent", "sslrootcert"),
    ],
)
def test_a_refusal_gives_one_line_with_a_remedy_and_no_password(parts, caplog, template, remedy):
    caplog.set_level(logging.DEBUG)
    text = template.format(**parts)
    listener = Listener(text)

    def start():
        try:
            listener.start(timeout=0.01)
        except PgfreshError:
            wait_until(lambda: "Cannot connect" in caplog.text)
            listener.start(timeout=0.01)
        finally:
            listener.close()

    for attempt in (start, lambda: open_psycopg(Dsn.parse(text))):
        with pytest.raises(PgfreshError, match=remedy) as raised:
            attempt()
        assert "\n" not in str(raised.value)
        assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


SESSION = """
    SELECT current_user::text, current_database()::text, current_setting('search_path'),
        current_setting('TimeZone'), (SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid())
"""
SERVICES = """
# A comment
[shop]
host=127.0.0.1
port={port}
user=ann
password={raw}
dbname=template1
options=-csearch_path=service
sslmode=disable

[paranoid]
host=127.0.0.1
require_auth=scram-sha-256
"""


@pytest.fixture
def environment(parts, tmp_path, monkeypatch):
    """Sets variables from templates, beside a service file and a password file."""
    services, passwords = tmp_path / "pg_service.conf", tmp_path / "pgpass"
    services.write_text(SERVICES.format(**parts), encoding="utf-8")
    escaped = PASSWORD.replace("\\", "\\\\").replace(":", "\\:")
    passwords.write_text(f"127.0.0.1:{parts['port']}:*:ann:{escaped}\n", encoding="utf-8")
    passwords.chmod(0o600)

    def set_all(variables):
        for name, template in ({"PGSERVICEFILE": str(services)} | variables).items():
            monkeypatch.setenv(name, template.format(**parts, folder_of_files=tmp_path))

    return set_all


@pytest.mark.parametrize(
    ("template", "variables"),
    [
        ("{url}", {"PGOPTIONS": "-csearch_path=other", "PGTZ": "Asia/Tokyo", "PGSSLMODE": "disable"}),
        ("{url}?options=", {"PGOPTIONS": "-csearch_path=other"}),
        ("postgresql://", {"PGSERVICE": "shop", "PGDATABASE": "postgres", "PGSSLMODE": "require"}),
        (
            "postgresql:///postgres?service=shop",
            {"PGOPTIONS": "-csearch_path=other", "PGSERVICE": "paranoid"},
        ),
        ("service=shop", {"PGSERVICEFILE": "/dev/null", "PGSYSCONFDIR": "{folder_of_files}"}),
        ("user=ann dbname=postgres", {"PGHOSTADDR": "127.0.0.1", "PGPORT": "{port}", "PGPASSWORD": "{raw}"}),
        ("postgresql://ann@127.0.0.1:{port}/postgres", {"PGPASSFILE": "{folder_of_files}/pgpass"}),
        ("{url}", {"PGSSLROOTCERT": "system", "SSL_CERT_FILE": "{trusted}"}),
        ("{url}", {"PGCHANNELBINDING": "require", "PGSSLROOTCERT": "{trusted}"}),
        ("{pairs} host={folder}", {"PGSSLMODE": "verify-full"}),
    ],
)
async def test_the_environment_and_service_files_mean_what_they_do_to_libpq(
    parts, environment, template, variables
):
    environment(variables)
    text = template.format(**parts)
    with connect(text) as db:
        expected = db.execute(SESSION).fetchone()
    with open_psycopg(Dsn.parse(text)) as db:
        assert db.execute(SESSION).fetchone() == expected
    engine = make_engine(Dsn.parse(text), behind_pooler=False)
    try:
        async with engine.connect() as connection:
            assert tuple((await connection.exec_driver_sql(SESSION)).one()) == expected
    finally:
        await engine.dispose()


@pytest.mark.parametrize(
    ("template", "variables", "cause"),
    [
        ("{url}", {"PGREQUIREAUTH": "scram-sha-256"}, "cannot enforce require_auth.*PGREQUIREAUTH"),
        ("{url}?service=paranoid", {}, "cannot enforce require_auth.*service file"),
        ("{url}", {"PGCHANNELBINDING": "require"}, "cannot enforce channel_binding"),
        ("{url}", {"PGSSLROOTCERT": "system"}, "certificate"),
        ("{url}", {"PGSERVICE": "absent"}, 'service "absent" not found'),
        ("{url}", {"PGCONNECT_TIMEOUT": "soon"}, "PGCONNECT_TIMEOUT"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(parts, environment, template, variables, cause):
    environment(variables)
    with pytest.raises(PgfreshError, match=cause), Listener(template.format(**parts)):
        pass


def test_the_listener_follows_the_table_on_the_search_path_of_the_environment(dsn, db, monkeypatch):
    stock(db)
    db.execute("CREATE SCHEMA other; SET search_path = other")
    stock(db)
    monkeypatch.setenv("PGOPTIONS", "-csearch_path=other")
    with Listener(dsn, max_staleness=30) as listener:
        price = reader(listener, db, strict=True)
        assert warm(price) == 10
        db.execute("UPDATE products SET price = 11")
        assert price() == 11


async def test_a_host_that_never_answers_uses_up_only_its_own_time(parts):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        hosts = f"127.0.0.1:{mute.getsockname()[1]},127.0.0.1:{parts['port']}"
        dsn = Dsn.parse(f"postgresql://{parts['login']}@{hosts}/postgres?connect_timeout=1")
        connection = await open_asyncpg(dsn, application_name="test")
    try:
        assert await connection.fetchval("SELECT inet_server_port()") == int(parts["port"])
    finally:
        await connection.close()


def test_direct_tls_with_the_systems_authorities(parts, environment):
    environment({"SSL_CERT_FILE": "{trusted}"})
    with connect(parts["url"]) as db:
        offered = db.info.server_version >= 170000
    refused = nullcontext() if offered else pytest.raises(PgfreshError)
    with refused, closing(Listener(f"{parts['url']}?sslrootcert=system&sslnegotiation=direct")) as listener:
        listener.start(timeout=10 if offered else 0.5)
        assert listener.status().serving


@pytest.mark.parametrize("authority", ["trusted", "stranger"])
def test_the_listener_verifies_the_server_with_an_engines_own_context(parts, authority):
    context = ssl.create_default_context(cafile=parts[authority])
    cache = attach(engine_for(parts["url"], "asyncpg", connect_args={"ssl": context}))
    with closing(cache.listener) as listener:
        with nullcontext() if authority == "trusted" else pytest.raises(PgfreshError, match="certificate"):
            listener.start()
        assert listener.status().serving == (authority == "trusted")
