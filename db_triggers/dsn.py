"""Reads any PostgreSQL connection string once, and restates it for each driver."""

import logging
import re
import ssl
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self
from urllib.parse import unquote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from db_triggers.errors import InputError

logger = logging.getLogger("pgfresh")

_EXAMPLE = "Write it as postgresql://user:password@host:5432/database."
_URL = re.compile(r"(?P<scheme>[\w+]+)://(?P<body>.*?)(?:\?(?P<query>\w+=.*)?)?", re.DOTALL)
# Options of other clients that say nothing about how to reach the server.
_FOREIGN = {"pgbouncer", "prepared_statement_cache_size", "statement_cache_size", "connection_limit", "supa"}
_ASYNCPG_QUERY = [
    "gsslib",
    "krbsrvname",
    "passfile",
    "service",
    "ssl_max_protocol_version",
    "ssl_min_protocol_version",
    "sslcert",
    "sslcrl",
    "sslkey",
    "sslmode",
    "sslnegotiation",
    "sslpassword",
    "sslrootcert",
    "target_session_attrs",
]
# Security options that asyncpg cannot enforce, with the values that ask for nothing.
_UNENFORCEABLE = {
    "gssencmode": {"disable", "prefer"},
    "require_auth": set(),
    "requirepeer": set(),
    "sslcertmode": {"allow"},
    "sslcrldir": set(),
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")


@dataclass(frozen=True)
class Dsn:
    """libpq's connection parameters. Its `str` and `repr` hold no password."""

    options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Self:
        if not isinstance(text, str) or not text.strip() or "\0" in text:
            raise InputError(f"The database URL is empty or not text. {_EXAMPLE}")
        url = _URL.fullmatch(text.strip())
        try:
            options = _url_options(url) if url else conninfo_to_dict(text)
        except (psycopg.ProgrammingError, UnicodeError):
            # libpq's message may quote the password.
            raise InputError(f"The database URL cannot be read. {_EXAMPLE}") from None
        dsn = cls({name: str(value) for name, value in options.items() if value not in (None, "")})
        dsn._check()
        return dsn

    def _check(self) -> None:
        ports = [port for port in self._list("port") if port]
        if not all(port.isdecimal() and 0 < int(port) < 65536 for port in ports):
            raise InputError(f"The port in the database URL is not a number up to 65535. {_EXAMPLE}")
        if not self.options.get("connect_timeout", "0").isdecimal():
            raise InputError("connect_timeout in the database URL must be a whole number of seconds.")
        if self.options.get("sslmode", "prefer") not in _SSL_MODES:
            raise InputError(f"sslmode in the database URL must be one of {', '.join(_SSL_MODES)}.")

    def __str__(self) -> str:
        host = self.options.get("host") or self.options.get("hostaddr") or "the default host"
        port = f":{self.options['port']}" if "port" in self.options else ""
        database = f"database {self.options['dbname']}" if "dbname" in self.options else "the database"
        return f"{database} on {host}{port}"

    @property
    def timeout(self) -> int:
        return int(self.options.get("connect_timeout", "0")) or 10

    def _list(self, name: str) -> list[str]:
        return self.options[name].split(",") if name in self.options else []

    def _with_defaults(self) -> dict[str, str]:
        # Standbys deliver no notifications and take no writes.
        several = len(self._list("host")) > 1
        return ({"target_session_attrs": "primary"} if several else {}) | self.options

    def conninfo(self) -> str:
        """For psycopg."""
        return make_conninfo("", **(self._with_defaults() | {"connect_timeout": str(self.timeout)}))

    def asyncpg_arguments(self) -> dict[str, Any]:
        """For `asyncpg.connect`. Raises rather than drop a security option."""
        options = self._with_defaults()
        for name, harmless in _UNENFORCEABLE.items():
            if name in options and options[name] not in harmless:
                raise InputError(
                    f"asyncpg cannot enforce {name}={options[name]}. Remove it from the database URL, "
                    "and use sslmode=verify-full to authenticate the server."
                )
        if options.get("channel_binding") == "require":
            _warn_of_channel_binding()
            options["sslmode"] = "verify-full"
            options.setdefault("sslrootcert", "system")
        if "hostaddr" in options and options.get("sslmode") == "verify-full":
            raise InputError("asyncpg cannot verify a host name together with hostaddr. Remove hostaddr.")

        arguments: dict[str, Any] = {}
        if options.get("sslrootcert") == "system":
            arguments["ssl"] = _system_context(options)
            del options["sslrootcert"]
        hosts, ports = self._list("hostaddr") or self._list("host"), self._list("port")
        return arguments | {
            "dsn": "postgresql://?" + urlencode({k: v for k, v in options.items() if k in _ASYNCPG_QUERY}),
            "host": hosts or None,
            "port": [int(port or 5432) for port in ports] or None,
            "user": options.get("user"),
            "password": options.get("password"),
            "database": options.get("dbname"),
            "timeout": self.timeout,
            "server_settings": {k: options[k] for k in ("application_name", "options") if k in options},
        }


def _url_options(url: re.Match[str]) -> dict[str, Any]:
    if url["scheme"].partition("+")[0].lower() not in ("postgres", "postgresql"):
        raise InputError(f"The database URL starts with {url['scheme']}://, not postgresql://. {_EXAMPLE}")
    # libpq stops at the first @ or /, but people paste passwords that hold them unescaped.
    credentials, _, location = url["body"].rpartition("@")
    user, _, password = credentials.partition(":")
    options: dict[str, Any] = conninfo_to_dict(f"postgresql://{location}")
    options |= {name: _unescape(value) for name, value in (("user", user), ("password", password)) if value}

    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    hosts = []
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


def _system_context(options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if options.get("ssl_min_protocol_version") == "TLSv1.3":
        context.minimum_version = ssl.TLSVersion.TLSv1_3
    if "sslcrl" in options:
        context.load_verify_locations(options["sslcrl"])
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if "sslcert" in options:
        context.load_cert_chain(options["sslcert"], options.get("sslkey"), options.get("sslpassword"))
    return context


@cache
def _warn_of_channel_binding() -> None:
    logger.warning(
        "asyncpg cannot do channel_binding=require, so it authenticates the server with sslmode=verify-full "
        "instead. For a private certificate authority, add sslrootcert to the database URL."
    )
