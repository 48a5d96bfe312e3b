"""The `pgfresh` command."""

import logging
import os
import signal
import sys
from importlib import import_module

import click

from retrieval.apps.cli.output import DATABASE_HELP, LogToTerminal

INTERRUPTED = 130

# Each command's module, in the order of the help. Only the one that is run gets imported.
_HOMES = {
    "demo": "operations",
    "migrate": "operations",
    "source": "sources",
    "ingest": "documents",
    "publish": "documents",
    "unpublish": "documents",
    "search": "searching",
    "read": "searching",
    "gaps": "searching",
    "embed": "upkeep",
    "language": "operations",
    "prune": "upkeep",
    "install": "tables",
    "uninstall": "tables",
    "watch": "tables",
    "doctor": "operations",
    "graph": "graph",
    "serve": "serving",
    "mcp": "serving",
    "db": "operations",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        commands = import_module(f"{__name__}.{_HOMES[cmd_name]}").COMMANDS if cmd_name in _HOMES else ()
        return next((command for command in commands if command.name == cmd_name), None)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option("--database-url", metavar="URL", help=DATABASE_HELP)
@click.version_option(package_name="pgfresh")
def pgfresh(database_url: str | None) -> None:
    """An in-process cache that follows PostgreSQL, and knowledge-base search built on it."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    logging.getLogger("pgfresh").addHandler(LogToTerminal(logging.WARNING))
    # A signal to stop gets the same cleanup as Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.exit(pgfresh.main(prog_name="pgfresh", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
