"""The `pgfresh` command."""

import logging
import os
import signal
import sys

import click

from pgfresh.cli.catalog import Commands
from pgfresh.cli.output import LogToTerminal
from pgfresh.cli.running import Invocation

INTERRUPTED = 130


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--database-url", metavar="URL", help=Invocation.database_help)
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
