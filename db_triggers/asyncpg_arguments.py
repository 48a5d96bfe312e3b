"""Restates libpq's options for one host as asyncpg's arguments, and refuses the safeguards that it lacks."""

import logging
import os
import ssl
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from db_triggers.errors import InputError

logger = logging.getLogger("pgfresh")

_IN_THE_QUERY = {
    *("gsslib", "krbsrvname", "passfile", "target_session_attrs"),
    *("sslcert", "sslcrl", "sslkey", "sslmode", "sslnegotiation", "sslpassword", "sslrootcert"),
    *("ssl_max_protocol_version", "ssl_min_protocol_version"),
}
# libpq sends these to the server, although they are no options of a connection string.
_SETTINGS = {"PGDATESTYLE": "datestyle", "PGTZ": "timezone", "PGGEQO": "geqo"}
_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "gssencmode": "PGGSSENCMODE",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrldir": "PGSSLCRLDIR",
}


def asyncpg_arguments(options: dict[str, str]) -> dict[str, Any]:
    """For `asyncpg.connect`. Raises rather than drop a security option."""
    address = options.get("hostaddr") or options.get("host")
    local = (address or "").startswith("/")
    if name := _unenforceable(options, address):
        raise InputError(
            f"asyncpg cannot enforce {name}={options[name]}. Remove it from the database URL, "
            f"its service file or {_VARIABLES[name]}. sslmode=verify-full authenticates the server."
        )
    if options.get("channel_binding") == "require":
        _warn_of_channel_binding()
        options = {"sslrootcert": "system"} | options | {"sslmode": "verify-full"}
    system = options.get("sslrootcert") == "system"
    if "hostaddr" in options and (system or options.get("sslmode") == "verify-full"):
        raise InputError("asyncpg cannot verify a host name together with hostaddr. Remove hostaddr.")

    query = {name: value for name, value in options.items() if name in _IN_THE_QUERY}
    if local:  # libpq uses no TLS on a socket, and so reads none of its files
        query |= {"sslmode": "disable", "sslnegotiation": "postgres"}
    return {
        "dsn": "postgresql://?" + urlencode(query),
        "ssl": _system_context(options) if system and not local else None,
        "host": address,
        "port": int(options.get("port", 5432)),
        "user": options.get("user"),
        "password": options.get("password"),
        "database": options.get("dbname"),
        "server_settings": _server_settings(options),
    }


def _unenforceable(options: dict[str, str], address: str | None) -> str | None:
    """A safeguard that libpq would apply to this connection, and asyncpg would not."""
    # With no address, asyncpg tries the usual sockets and then localhost, so it may come to either.
    socket = not address or address.startswith("/")
    tls = (not address or not socket) and options.get("sslmode") != "disable"
    applies = {
        "channel_binding": options.get("channel_binding") == "require" and (socket or not tls),
        "gssencmode": options.get("gssencmode") == "require",
        "require_auth": "require_auth" in options,
        "requirepeer": "requirepeer" in options and socket,
        "sslcertmode": options.get("sslcertmode") in (("require", "disable") if tls else ("require",)),
        "sslcrldir": "sslcrldir" in options and tls,
    }
    return next((name for name, applied in applies.items() if applied), None)


def _server_settings(options: dict[str, str]) -> dict[str, str]:
    settings = {
        setting: os.environ[variable]
        for variable, setting in _SETTINGS.items()
        if os.environ.get(variable, "default").lower() != "default"
    }
    return settings | {name: options[name] for name in ("application_name", "options") if name in options}


def _system_context(options: dict[str, str]) -> ssl.SSLContext:
    """asyncpg takes `sslrootcert=system` for a file's name, and applies no option to a context of ours."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.set_alpn_protocols(["postgresql"])  # the server insists on it with sslnegotiation=direct
    for name, bound in (("ssl_min_protocol_version", "minimum"), ("ssl_max_protocol_version", "maximum")):
        if name in options:
            setattr(context, f"{bound}_version", _tls_version(name, options[name]))
    if revoked := options.get("sslcrl") or _default_file("root.crl"):
        context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if certificate := options.get("sslcert") or _default_file("postgresql.crt"):
        key = options.get("sslkey") or _default_file("postgresql.key")
        context.load_cert_chain(certificate, key, options.get("sslpassword", ""))
    return context


def _tls_version(name: str, value: str) -> ssl.TLSVersion:
    for version in ssl.TLSVersion:
        if version.name.lower() == value.lower().replace(".", "_"):
            return version
    raise InputError(f"{name} must be a version such as TLSv1.2, not {value}.")


def _default_file(name: str) -> Path | None:
    path = Path(os.path.expanduser("~/.postgresql"), name)  # noqa: PTH111  Path's raises if there is no home
    return path if path.is_file() else None


@cache
def _warn_of_channel_binding() -> None:
    logger.warning(
        "asyncpg cannot do channel_binding=require, so it authenticates the server with sslmode=verify-full "
        "instead. For a private certificate authority, add sslrootcert to the database URL."
    )
