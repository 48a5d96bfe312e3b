"""Lists every command, and imports only the one that is run.

Search's commands are known here by name alone, so the cache's work without search's dependencies.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import click

from db_triggers.errors import PgfreshError
from pgfresh.cli.running import fail
from pgfresh.extras import require_extra

# Each command's module and its line in the help.
_CACHE = {
    "install": ("tables", "Add triggers (a watch) to tables, so that reads can be cached."),
    "uninstall": ("tables", "Remove those triggers."),
    "watch": ("tables", "Print the writes to watched tables as they happen."),
    "doctor": ("doctor", "Check the connection, notifications and every watch."),
    "pause": ("pausing", "Stop every process from serving cached results."),
    "resume": ("pausing", "End a pause."),
}
_SEARCH = {
    "demo": ("operations", "Show four caches staying fresh, on a throwaway server."),
    "migrate": ("operations", "Create or upgrade the knowledge base's tables."),
    "source": ("sources", "Search tables of your own, and follow their writes."),
    "ingest": ("documents", "Index files and folders, skipping what has not changed."),
    "publish": ("documents", "Let search see documents."),
    "unpublish": ("documents", "Hide documents from search."),
    "search": ("searching", "Find the published passages that best answer a query."),
    "read": ("searching", "Show a published document as search holds it."),
    "documents": ("searching", "List the documents that search can show."),
    "attributes": ("searching", "List the attributes that can be filtered on."),
    "gaps": ("searching", "List the queries that found no good answer."),
    "embed": ("upkeep", "Give vectors to chunks that have none."),
    "language": ("operations", "Show or set the language that words are stemmed in."),
    "prune": ("upkeep", "Remove derived values that no document needs."),
    "graph": ("graph", "Answer questions over a knowledge graph."),
    "serve": ("serving", "Serve search over HTTP."),
    "mcp": ("serving", "Serve search and the graph to an agent, over MCP."),
    "db": ("operations", "Manage the private local server."),
}
_LARGER_EXTRAS = {"serve": "server", "mcp": "mcp"}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_CACHE, *_SEARCH]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _CACHE:
            module = import_module(f"pgfresh.cli.{_CACHE[cmd_name][0]}")
        elif cmd_name in _SEARCH:
            try:
                extra = _LARGER_EXTRAS.get(cmd_name, "search")
                module = import_search(_SEARCH[cmd_name][0], "This command", extra)
            except PgfreshError as error:
                return _refusing(cmd_name, error)
        else:
            return None
        return next((command for command in module.COMMANDS if command.name == cmd_name), None)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in ("The cache", _CACHE), ("Search, which needs pgfresh[search]", _SEARCH):
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in commands.items()])


def import_search(module: str, needed_by: str, extra: str = "search") -> ModuleType:
    """Imports a module of search's commands. An application's own `retrieval` is never run in its place."""
    require_extra(extra, needed_by)
    found = find_spec("retrieval")
    if found and found.origin != str(Path(__file__).parents[2] / "retrieval" / "__init__.py"):
        raise PgfreshError(
            f"{needed_by} needs pgfresh's package `retrieval`, which {found.origin} hides. "
            "Take its folder off PYTHONPATH, or rename it."
        )
    return import_module(f"retrieval.apps.cli.{module}")


def _refusing(name: str, error: PgfreshError) -> click.Command:
    """Stands in for a command that cannot be imported, and fails with `error` whatever its arguments."""

    def refuse(arguments: tuple[str, ...]) -> None:
        fail(error, as_json="--json" in arguments)

    return click.Command(
        name,
        callback=refuse,
        params=[click.Argument(["arguments"], nargs=-1)],
        context_settings={"ignore_unknown_options": True},
        add_help_option=False,
    )
