"""Describes everything public, one fact a line. Run it to rewrite the record."""

import asyncio
import inspect
from importlib import import_module
from pathlib import Path

import click

from retrieval import KnowledgeBase, Settings
from retrieval.apps.cli import pgfresh
from retrieval.apps.http.messages import LAYER_HEADER, Search
from retrieval.apps.http.routes import make_app
from retrieval.apps.mcp_server import make_server
from retrieval.metrics import Collector

RECORD = Path(__file__).parents[1] / "public_surface.txt"
MODULES = [
    "db_triggers",
    "db_triggers.alembic",
    "pgfresh",
    "pgfresh.django",
    "pgfresh.sqlalchemy",
    "retrieval",
    "retrieval.cache",
    "retrieval.graph",
    "retrieval.metrics",
]
# Not importable by a public name, but handed to users.
RETURNED = [
    ("db_triggers.alembic", "InstallWatchOp.install_watch"),
    ("db_triggers.alembic", "UninstallWatchOp.uninstall_watch"),
    ("pgfresh.cache.decorator", "CachedFunction"),
    *(("retrieval.sources.api", f"Sources.{method}") for method in ("add", "list", "sync", "remove")),
    ("pgfresh.queries.cache", "QueryStats"),
    ("pgfresh.queries.statements", "StatementReport"),
    ("retrieval.blocking.knowledge_base", "SyncDerivedStep.get_or_compute"),
    ("retrieval.blocking.knowledge_base", "SyncSemanticCache.get_or_load"),
    ("retrieval.blocking.knowledge_base", "SyncSources.add"),
    ("retrieval.blocking.knowledge_base", "SyncSources.list"),
    ("retrieval.blocking.knowledge_base", "SyncSources.remove"),
    ("retrieval.blocking.knowledge_base", "SyncSources.sync"),
    ("retrieval.cache.semantic", "SemanticCache.get_or_load"),
    ("pgfresh.cache.store", "Stats"),
    ("retrieval.graph.plan", "Constraint"),
    ("retrieval.graph.plan", "Hop"),
    ("retrieval.graph.plan", "Triple"),
    ("retrieval.ingest.derived", "Derived"),
    ("retrieval.ingest.derived", "DerivedStep.get_or_compute"),
    ("retrieval.ingest.document", "Problem"),
    ("retrieval.outcome", "Step"),
]


def describe():
    lines = {f"setting {name} = {field.default!r}" for name, field in Settings.model_fields.items()}
    for module in MODULES:
        for name in import_module(module).__all__:
            lines.update(_object(f"{module}.{name}", getattr(import_module(module), name)))
    for module, path in RETURNED:
        found = import_module(module)
        for part in path.split("."):
            found = getattr(found, part)
        lines.update(_object(f"returned {path}", found))
    return sorted(lines.union(_command("pgfresh", pgfresh), _routes(), _tools(), _metrics()))


def _object(name, found):
    yield name
    if found is Settings:
        return
    if not inspect.isclass(found):
        yield from _parameters(name, found)
        return
    yield from (f"{name}.{field}" for field in inspect.get_annotations(found) if not field.startswith("_"))
    for member, value in vars(found).items():
        if member == "__init__" and not getattr(found, "_is_protocol", False):
            yield from _parameters(name, value)
        elif member in ("__enter__", "__aenter__") or (
            isinstance(value, property) and not member.startswith("_")
        ):
            yield f"{name}.{member}"
        elif not member.startswith("_") and isinstance(value, classmethod | type(describe)):
            yield from _object(f"{name}.{member}", getattr(found, member))


def _parameters(name, function):
    if inspect.iscoroutinefunction(function):
        yield f"{name} is async"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(parameters):
        where = p.kind.name.lower() + f" {place}" * (p.kind < p.VAR_POSITIONAL)
        plain = isinstance(p.default, str | int | float | tuple | None)
        default = "" if p.default is p.empty else f" = {p.default!r}" if plain else " = ..."
        yield f"{name}({p.name}{default}) {where}"


def _command(name, command):
    yield name
    for parameter in command.params:
        yield from (f"{name} {option if option[0] == '-' else option.upper()}" for option in parameter.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from _command(f"{name} {child}", command.get_command(context, child))


def _routes():
    yield f"header {LAYER_HEADER}"
    yield from (f"search field {name}" for name in Search.model_fields["query_text"].validation_alias.choices)
    for path, operations in make_app(None, None).openapi()["paths"].items():
        for method, operation in operations.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} ?{parameter['name']}" for parameter in operation.get("parameters", ()))
            for body in operation.get("requestBody", {}).get("content", {}).values():
                yield from (f"{route} body {field}" for field in body["schema"].get("properties", ()))


def _metrics():
    return (f"metric {metric.name}" for metric in Collector(_unused_kb()).collect())


def _unused_kb():
    return KnowledgeBase(Settings(database_url="dbname=unused", _env_file=None))


def _tools():
    for tool in asyncio.run(make_server(_unused_kb()).list_tools()):
        schema = tool.model_dump(by_alias=True)["inputSchema"]
        yield from (f"tool {tool.name} {argument}" for argument in schema["properties"])


if __name__ == "__main__":
    RECORD.write_text("\n".join(describe()) + "\n")
