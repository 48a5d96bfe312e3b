"""Make and drop test databases, owned by a role with no special rights."""

import secrets

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict

from tests.support.urls import with_parts


class Databases:
    """A context manager. Names are random, so that several test runs can share a server."""

    def __init__(self, admin_url):
        self.admin_url = admin_url
        self.role = f"pgfresh_test_{secrets.token_hex(4)}"
        self._password = secrets.token_hex(16)
        self._names = set()

    def __enter__(self):
        self._run("CREATE ROLE {} LOGIN PASSWORD {}", sql.Identifier(self.role), self._password)
        return self

    def __exit__(self, *exc_info):
        for name in list(self._names):
            self._drop(name)
        self._run("DROP ROLE {}", sql.Identifier(self.role))

    def create(self, template=None):
        """The URL of a new database: empty, or a copy of the one at URL `template`, which must be idle."""
        name = f"pgfresh_test_{secrets.token_hex(6)}"
        source = _name(template) if template else "template0"
        self._run("CREATE DATABASE {} OWNER {} TEMPLATE {}", *map(sql.Identifier, (name, self.role, source)))
        self._names.add(name)
        return with_parts(self.admin_url, dbname=name, user=self.role, password=self._password)

    def as_superuser(self, url):
        return with_parts(self.admin_url, dbname=_name(url))

    def drop(self, url):
        self._drop(_name(url))

    def _drop(self, name):
        self._run("DROP DATABASE IF EXISTS {} WITH (FORCE)", sql.Identifier(name))
        self._names.discard(name)

    def _run(self, statement, *parts):
        with psycopg.connect(self.admin_url, autocommit=True) as connection:
            connection.execute(sql.SQL(statement).format(*parts))


def _name(url):
    return conninfo_to_dict(url)["dbname"]
