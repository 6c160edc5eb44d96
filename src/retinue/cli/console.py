"""`console`."""

import errno
import os
import secrets
import socket
from pathlib import Path
from typing import Annotated

import typer
import uvicorn

from retinue.cli import options
from retinue.cli.running import exit_after
from retinue.cli.terminal import say, write
from retinue.config.load import team_file
from retinue.console.app import console_app
from retinue.console.teams import TeamFile
from retinue.errors import InputError
from retinue.journal.open import open_store

HOST = "127.0.0.1"
DEFAULT_PORT = 7411


def console(
    team: Annotated[
        Path | None, typer.Argument(metavar="[TEAM]", help="Use this team's journal, and talk to this team.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
    private: Annotated[bool, typer.Option("--private", help="Ask for the token to read, too.")] = False,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    database: options.DatabaseOption = None,
) -> None:
    """Talk to a team, and watch, steer and compare runs, in a browser. Only this machine can connect."""
    if team is None and (overlays or settings):
        raise InputError("--overlay and --set change a team. Name one: retinue console TEAM")
    config = options.load(team, overlays, settings).config if team else None
    store = open_store(config.database) if config and not database else options.store_at(database)
    named = (
        TeamFile(config.name, team_file(team), overlays or (), settings or ()) if team and config else None
    )
    token = secrets.token_urlsafe(32)
    app = console_app(store, token, named, is_private=private)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none"))

    async def serve() -> int:
        await store.runs(limit=1)  # a journal that cannot be read is better said here than in the page
        with _listen(port) as listener:
            write(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}")
            say(
                "The console is at that address. Whoever has its token can run code as you. Ctrl-C stops it.",
                dim=True,
            )
            await server.serve([listener])
        return 0

    exit_after(serve())


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        cause = "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or small answers wait 40 ms for an ACK
    return listener
