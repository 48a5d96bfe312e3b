"""Says which extra to install, where an import would otherwise fail with some other package's name."""

from importlib.util import find_spec

from db_triggers.errors import PgfreshError

_SEARCH = """
    alembic chardet greenlet markdown_it numpy pydantic pydantic_settings semantic_text_splitter sqlalchemy
    tqdm turbohtml yaml
""".split()
# The modules that each extra of pyproject.toml brings.
_MODULES = {
    "sqlalchemy": ["sqlalchemy"],
    "metrics": ["prometheus_client"],
    "search": _SEARCH,
    "server": [*_SEARCH, "fastapi", "httptools", "prometheus_client", "uvicorn"],
    "mcp": [*_SEARCH, "mcp"],
    "langchain": [*_SEARCH, "langchain_core"],
    "llama-index": [*_SEARCH, "llama_index"],
}


class MissingExtraError(PgfreshError, ImportError):
    """It is an `ImportError` too, for programs that try the import and can do without it."""


def require_extra(extra: str, needed_by: str) -> None:
    """Imports nothing."""
    if not all(map(find_spec, _MODULES[extra])):
        raise MissingExtraError(f"{needed_by} needs an extra; run: pip install 'pgfresh[{extra}]'")
