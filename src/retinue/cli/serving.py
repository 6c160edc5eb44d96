"""`serve`."""

import asyncio
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from retinue.cli import options
from retinue.cli.shutdown import SaidLog, StopSignals
from retinue.cli.terminal import say, say_warning
from retinue.config.extras import is_installed, missing_extras

if TYPE_CHECKING:
    from retinue.serve.versions import Source


def serve(
    team: options.TeamArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs `serve.authentication`.")
    ] = "127.0.0.1",
    overlays: options.Overlays = None,
    settings: options.Settings = None,
) -> None:
    """Serve a team over REST, chat completions, MCP and A2A, until SIGTERM or Ctrl-C."""
    from retinue.serve.versions import Source

    logging.getLogger().addHandler(SaidLog())
    logging.getLogger("retinue.serve").setLevel(logging.INFO)
    asyncio.run(_serve(Source(team, overlays or (), settings or ()), host, port))


async def _serve(source: "Source", host: str, port: int) -> None:
    from retinue.serve.server import open_server

    async with open_server(source, host, port) as server:
        signals = StopSignals()
        config = options.warned(server.gateway.versions.current.runner.loaded).config
        say(f"Serving {config.name} at {server.address}{', through workers' if config.broker else ''}")
        mcp, a2a = (
            _path_if_installed("mcp", "/mcp"),
            _path_if_installed("a2a", "/.well-known/agent-card.json"),
        )
        say(f"  chat: /v1   REST: /openapi.json   MCP: {mcp}   A2A: {a2a}", dim=True)
        for lack in missing_extras(config).values():
            say_warning(lack)
        await signals.next()
        grace = server.gateway.config.serve.grace_seconds
        say(f"Stopping. What is in flight has {grace:g} s; a second signal interrupts it at once.")
        await signals.allow(server.drain, grace)


def _path_if_installed(extra: str, path: str) -> str:
    return path if is_installed(extra) else f"off, until you pip install 'retinue[{extra}]'"
