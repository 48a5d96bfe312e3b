"""Derive one libpq URL from another."""

from urllib.parse import quote, urlencode

from psycopg.conninfo import conninfo_to_dict


def with_parts(url, **changes):
    """`url` with some libpq parameters replaced, or removed where None."""
    parts = {key: str(value) for key, value in (conninfo_to_dict(url) | changes).items() if value is not None}
    login = quote(parts.pop("user", ""), safe="")
    if "password" in parts:
        login += ":" + quote(parts.pop("password"), safe="")
    address = ""
    if not parts.get("host", "/").startswith("/"):
        host = parts.pop("host")
        address = (f"[{host}]" if ":" in host else host) + ":" + parts.pop("port", "5432")
    database = quote(parts.pop("dbname", ""), safe="")
    query = "?" + urlencode(parts, safe="/", quote_via=quote) if parts else ""
    return f"postgresql://{login}{'@' if login else ''}{address}/{database}{query}"
