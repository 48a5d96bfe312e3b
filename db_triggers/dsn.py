"""Reads any PostgreSQL connection string once, and restates it for each driver."""

import random
import re
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from db_triggers import libpq
from db_triggers.asyncpg_arguments import asyncpg_arguments
from db_triggers.errors import InputError
from db_triggers.names import literal

_EXAMPLE = "Write it as postgresql://user:password@host:5432/database."
_URL = re.compile(r"(?P<scheme>[\w+]+)://(?P<body>.*?)(?:\?(?P<query>\w+=.*)?)?", re.DOTALL)
# Options of other clients that say nothing about how to reach the server.
_FOREIGN = {"pgbouncer", "prepared_statement_cache_size", "statement_cache_size", "connection_limit", "supa"}
# Given as empty, these set aside what a service file or the environment says.
_CLEARABLE = {"options", "require_auth", "requirepeer", "sslcrldir"}
_PER_HOST = ("host", "hostaddr", "port")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


@dataclass(frozen=True)
class Dsn:
    """libpq's connection parameters. Its `str` and `repr` hold no password."""

    options: dict[str, str] = field(repr=False)

    role: str | None = field(default=None, repr=False)
    """To take on after connecting. A pooler would refuse it among the `options`."""
    tls: ssl.SSLContext | None = field(default=None, repr=False)
    settings: Mapping[str, str] = field(default_factory=dict, repr=False)
    """With `tls`, what an application gave asyncpg and libpq has no parameter for."""

    @classmethod
    def of(cls, arguments: Mapping[str, object]) -> "Dsn":
        """Takes those of a driver's arguments that are libpq's."""
        known = _keywords()
        given = {name: str(value) for name, value in arguments.items() if name in known and value is not None}
        dsn = cls({name: value for name, value in given.items() if value or name in _CLEARABLE})
        dsn._check()
        return dsn

    @classmethod
    def parse(cls, text: "str | Dsn") -> "Dsn":
        if isinstance(text, Dsn):
            return text
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise InputError(f"The database URL is empty or not text. {_EXAMPLE}")
        url = _URL.fullmatch(text.strip())
        try:
            options = _url_options(url) if url else conninfo_to_dict(text)
        except (psycopg.ProgrammingError, UnicodeError):
            # libpq's message may quote the password.
            raise InputError(f"The database URL cannot be read. {_EXAMPLE}") from None
        return cls.of(options)

    def _check(self) -> None:
        ports = [port for port in self._list("port") if port]
        if not all(port.isdecimal() and 0 < int(port) < 65536 for port in ports):
            raise InputError(
                f"The port in the database URL or PGPORT is not a number up to 65535. {_EXAMPLE}"
            )
        if not re.fullmatch(r"\s*[-+]?[0-9]+\s*", self.options.get("connect_timeout", "0")):
            raise InputError(
                "connect_timeout in the database URL or PGCONNECT_TIMEOUT must be a whole number of seconds."
            )
        if self.options.get("sslmode", "prefer") not in _SSL_MODES:
            raise InputError(
                f"sslmode in the database URL or PGSSLMODE must be one of {', '.join(_SSL_MODES)}."
            )

    def __str__(self) -> str:
        host = self.options.get("host") or self.options.get("hostaddr") or "the default host"
        port = f":{self.options['port']}" if "port" in self.options else ""
        database = f"database {self.options['dbname']}" if "dbname" in self.options else "the database"
        return f"{database} on {host}{port}"

    @property
    def timeout(self) -> int:
        """Seconds for each host. With several, the default leaves `Listener.start` time to pass over one."""
        return max(0, int(self.options.get("connect_timeout", "0"))) or (4 if self._hosts() > 1 else 10)

    def _list(self, name: str) -> list[str]:
        return self.options[name].split(",") if name in self.options else []

    def _hosts(self) -> int:
        return max(1, len(self._list("host")), len(self._list("hostaddr")))

    def resolved(self) -> "Dsn":
        """With what libpq would take from a service file and the environment just now, and its defaults."""
        dsn = Dsn(self.options | libpq.effective_options(self.options), self.role, self.tls, self.settings)
        dsn._check()
        chosen = "target_session_attrs" in self.options or dsn.options["target_session_attrs"] != "any"
        if dsn._hosts() > 1 and not chosen:
            dsn.options["target_session_attrs"] = "primary"  # standbys deliver no notifications
        dsn.options["connect_timeout"] = str(dsn.timeout)
        return dsn

    def attempts(self) -> list["Dsn"]:
        """One for each host of a resolved `Dsn`, in the order that libpq would try them."""
        lists = {name: values for name in _PER_HOST if (values := self._list(name))}
        hosts = [
            {name: values[index if len(values) > 1 else 0] for name, values in lists.items()}
            for index in range(self._hosts())
        ]
        if self.options.get("load_balance_hosts") == "random":
            random.shuffle(hosts)
        wanted = self.options["target_session_attrs"]
        passes = ("standby", "any") if wanted == "prefer-standby" else (wanted,)
        return [
            replace(self, options=self.options | host | {"target_session_attrs": kind})
            for kind in passes
            for host in hosts
        ]

    def set_role(self, *, local: bool = False) -> str:
        """A command with its semicolon, or nothing."""
        return f"SET {'LOCAL ' * local}ROLE {literal(self.role)};" if self.role else ""

    def conninfo(self) -> str:
        """For psycopg."""
        if self.tls:
            raise InputError("psycopg cannot use the SSLContext that was given to asyncpg.")
        return make_conninfo("", **self.options)

    def asyncpg_arguments(self) -> dict[str, Any]:
        """For `asyncpg.connect`, to one host."""
        options = self.options | {"password": libpq.password_for(self.options) or ""}
        given = {name: value for name, value in options.items() if value}
        arguments = asyncpg_arguments(given)
        arguments["server_settings"] |= self.settings
        return arguments | {"ssl": self.tls or arguments["ssl"], "timeout": self.timeout}


# Asked again for each new connection, as a password may be a token that expires.
DsnSource = Callable[[], str | Dsn]


def _keywords() -> set[str]:
    return {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}


def _url_options(url: re.Match[str]) -> dict[str, Any]:
    if url["scheme"].partition("+")[0].lower() not in ("postgres", "postgresql"):
        raise InputError(f"The database URL starts with {url['scheme']}://, not postgresql://. {_EXAMPLE}")
    # libpq stops at the first @ or /, but people paste passwords that hold them unescaped.
    credentials, _, location = url["body"].rpartition("@")
    user, _, password = credentials.partition(":")
    options: dict[str, Any] = conninfo_to_dict(f"postgresql://{location}")
    options |= {name: _unescape(value) for name, value in (("user", user), ("password", password)) if value}

    known, hosts = _keywords(), []
    for pair in filter(None, (url["query"] or "").split("&")):
        name, _, value = map(_unescape, pair.partition("="))
        if name == "host":
            hosts.append(value)
        elif name == "ssl":
            options["sslmode"] = {"true": "require", "false": "disable"}.get(value.lower(), value)
        elif name in known:
            options[name] = value
        elif name not in _FOREIGN:
            named = f"an unknown option, {name}" if "@" not in url["query"] else "an unknown option"
            raise InputError(f"The database URL has {named}. Remove it, or check its spelling.")
    if hosts:
        # SQLAlchemy spells several hosts as ?host=a:5432&host=b:5432.
        split = [re.fullmatch(r"([^:]+):(\d+)", host) for host in hosts]
        options["host"] = ",".join(m[1] if m else host for m, host in zip(split, hosts, strict=True))
        if any(split):
            options["port"] = ",".join(m[2] if m else "" for m in split)
    return options


def _unescape(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text  # a bare % that only looks like an escape
