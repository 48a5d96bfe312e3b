"""The `pgfresh` command."""

import logging
import os
import signal
import sys

import click

from retrieval.apps.cli import documents, operations, searching, tables, upkeep
from retrieval.apps.cli.common import DATABASE_HELP
from retrieval.apps.cli.output import LogToTerminal

INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--database-url", metavar="URL", help=DATABASE_HELP)
@click.version_option(package_name="pgfresh")
def pgfresh(database_url: str | None) -> None:
    """An in-process cache that follows PostgreSQL, and knowledge-base search built on it."""


for _module in (documents, operations, searching, tables, upkeep):
    for _command in _module.COMMANDS:
        pgfresh.add_command(_command)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace", line_buffering=True)  # type: ignore[union-attr]
    logging.getLogger("pgfresh").addHandler(LogToTerminal(logging.WARNING))
    # So that being told to stop cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, lambda *_: os.kill(os.getpid(), signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.exit(pgfresh.main(prog_name="pgfresh", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
