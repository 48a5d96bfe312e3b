"""Every connection string that people paste reaches a real server, through both drivers."""

import logging
import socket
import subprocess
import traceback
from urllib.parse import quote

import pytest
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from db_triggers import Listener, PgfreshError
from db_triggers.connect import open_asyncpg, open_psycopg
from db_triggers.dsn import Dsn
from retrieval.apps.local_postgres import throwaway_server
from retrieval.apps.local_postgres.account import Account
from tests.support.shop import connect, value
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
