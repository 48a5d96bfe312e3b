"""Commands that serve the knowledge base to applications and agents."""

import os
import signal
from pathlib import Path

import click

from pgfresh.cli.output import count, tell
from retrieval.apps.cli.common import Invocation, command
from retrieval.apps.cli.searching import parse_filters
from retrieval.apps.http.access import TOKEN_VARIABLE, check_exposure
from retrieval.apps.http.tokens import TokenFile
from retrieval.knowledge_base import KnowledgeBase

MAX_WORKERS = 256


@command(json=False)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help=f"The address to listen on. Any but loopback needs {TOKEN_VARIABLE} or --tokens.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one."
)
@click.option(
    "--workers",
    type=click.IntRange(1, MAX_WORKERS),
    default=1,
    show_default=True,
    help="Processes, each with its own cache.",
)
@click.option("--sync", is_flag=True, help="Also keep the sources in sync, as `source sync --watch` does.")
@click.option(
    "--tokens",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help='A JSON file that pins tokens to filters: {"TOKEN": {"tenant": "acme"}}. SIGHUP rereads it.',
)
def serve(call: Invocation, host: str, port: int, workers: int, sync: bool, tokens: Path | None) -> None:
    """Serve search over HTTP, with /healthz, /metrics and /docs."""
    token = os.environ.get(TOKEN_VARIABLE)
    check_exposure(host, token, pinned_tokens=tokens is not None)
    token_file = None if tokens is None else TokenFile(tokens, token)
    from retrieval.apps.http import server

    with server.bind(host, port) as listening:
        KnowledgeBase(call.settings)  # a bad setting fails here in one line, not in every worker
        url = f"http://{f'[{host}]' if ':' in host else host}:{listening.getsockname()[1]}"
        clients = "clients with a token" if token or token_file else "this machine, with no token"
        tell(f"Serving {url} to {clients}. Starting {count(workers, 'worker')}; Ctrl-C stops.")
        server.serve(call.settings, listening, workers, sync=sync, tokens=token_file)


@command(json=False)
@click.option(
    "--filter",
    "filters",
    metavar="NAME=VALUE",
    multiple=True,
    help="Pin every call to the documents with this attribute, as for search. The graph is then left out.",
)
async def mcp(call: Invocation, filters: tuple[str, ...]) -> None:
    """Serve search and the graph to an agent, over MCP on stdin and stdout."""
    pin = parse_filters(filters) if filters else None
    if empty := [test for test in filters if test.endswith("=") and test.count("=") == 1]:
        # As from a shell variable that is not set.
        raise click.BadParameter(f"{empty[0]!r} has no value.", param_hint="--filter")
    from retrieval.apps.mcp_server import make_server

    async with KnowledgeBase(call.settings) as kb:
        # An orderly exit would wait for the SDK's read of stdin, and there is nothing to save.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.SIG_DFL)
        await make_server(kb, pin).run_stdio_async()


COMMANDS = [serve, mcp]
