"""`retinue auth login` and `logout`: a person's sign-in to an MCP server or an API."""

import asyncio
import threading
import webbrowser
from contextlib import aclosing
from functools import partial
from typing import Annotated

import typer
from yarl import URL

from retinue.auth.code_flow import sign_in
from retinue.auth.logins import Owner
from retinue.auth.metadata import IssuerUnavailable
from retinue.auth.provider import Provider, completed, named_by
from retinue.cli.options import Overlays, Settings, TeamArgument, load, text
from retinue.cli.terminal import say, say_warning, write
from retinue.config.faults import suggest
from retinue.config.schema import TeamConfig
from retinue.config.schema.discovery import MCPServer, OpenAPIDocument, SignIn
from retinue.errors import InputError, RetinueError
from retinue.journal.open import open_store
from retinue.journal.store import Store
from retinue.run.capabilities.sources import catalogue_for, logins_for
from retinue.tools.base import Context
from retinue.tools.sources.openapi.api import MISSHAPEN, cause_of
from retinue.tools.sources.openapi.source import OpenAPISource

ServerArgument = Annotated[str, typer.Argument(metavar="SERVER", help="A name under mcp_servers or openapi.")]
UserOption = Annotated[
    str | None,
    typer.Option(
        "--user", metavar="USER", parser=text, help="Whose it is. By default, for runs without a user."
    ),
]
CallerOption = Annotated[
    str | None,
    typer.Option(
        "--caller", metavar="CLIENT", parser=text, help="The client of `serve` that names this user."
    ),
]
BrowserOption = Annotated[bool, typer.Option(help="Open the page, besides printing its address.")]


def login(
    team: TeamArgument,
    server: ServerArgument,
    user: UserOption = None,
    caller: CallerOption = None,
    browser: BrowserOption = True,
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Sign in, through the browser, to an MCP server or API that uses OAuth."""
    config = load(team, overlays, settings).config
    section, owner = _section(config, server), _owner(user, caller)
    if "authorization" in map(str.lower, section.headers):
        raise InputError(f"'{server}' is sent the Authorization under its `headers`. Remove that to sign in.")
    if user and section.oauth and section.oauth.shared:
        raise InputError(f"'{server}' has one sign-in for all users (`oauth.shared`). Leave out --user.")
    try:
        asyncio.run(_login(config, server, owner, browser))
    except IssuerUnavailable as error:
        raise RetinueError(f"Cannot reach {error.issuer}: {error.cause}. Nothing was stored.") from None
    write(f"Signed in to {server}{f' for {user}' if user else ''}.")


def logout(
    team: TeamArgument,
    server: ServerArgument,
    user: UserOption = None,
    caller: CallerOption = None,
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Delete a sign-in."""
    config, owner = load(team, overlays, settings).config, _owner(user, caller)
    whose = f" for {user}" if user else ""

    async def delete() -> None:
        async with aclosing(open_store(config.database)) as store:
            logins = logins_for(config, store, server)
            if not await logins.has(owner):
                _section(config, server)
                raise InputError(f"There is no sign-in to '{server}'{whose}. Check --user and --caller.")
            await logins.delete(owner)

    asyncio.run(delete())
    write(f"Signed out of {server}{whose}.")


async def _login(config: TeamConfig, server: str, owner: Owner, opens_browser: bool) -> None:
    section = _section(config, server)
    settings = section.oauth or SignIn()
    async with aclosing(open_store(config.database)) as store:
        logins = logins_for(config, store, server)
        await logins.has(owner)  # A database that is away should fail before the person signs in.
        if isinstance(section, MCPServer):
            found, addresses = await named_by(str(section.url), is_mcp=True), [str(section.url)]
        else:
            found, addresses = await _of_api(config, store, server, section)
        provider = await completed(found, settings)
        origins = sorted({str(URL(address).origin()) for address in addresses})
        login = await sign_in(provider, settings, origins, partial(_show, opens_browser))
        await logins.save(owner, login)
    if login.renew_at and not login.refresh_token:
        say_warning("The server gave no refresh token, so you must sign in again when this one expires.")


async def _of_api(
    config: TeamConfig, store: Store, server: str, section: OpenAPIDocument
) -> tuple[Provider, list[str]]:
    """Where to sign in, and the addresses that the API's calls go to."""
    [source] = catalogue_for(config, store, only=[server]).sources
    await source.refresh(Context())
    if not (isinstance(source, OpenAPISource) and source.entries):
        if not section.url:
            raise InputError(next(iter(source.faults), f"'{server}' has no operations."))
        address = section.base_url or str(
            URL(section.url).origin()
        )  # The document may itself need the token.
        return await named_by(address, is_mcp=False), [address]
    addresses = [operation.server for operation in source.api.operations.values()]
    try:
        declared = source.api.security.provider(addresses[0])
    except MISSHAPEN as error:
        raise InputError(f"The security schemes of '{server}' cannot be used: {cause_of(error)}") from None
    return declared or await named_by(addresses[0], is_mcp=False), addresses


def _show(opens_browser: bool, address: str) -> None:
    say("Sign in at this address, in a browser on this machine:")
    write(address)
    if opens_browser:  # in a thread, since some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()


def _section(config: TeamConfig, server: str) -> MCPServer | OpenAPIDocument:
    if server in config.http_sources:
        return config.http_sources[server]
    if server in config.mcp_servers:
        raise InputError(f"'{server}' is a command, which has no sign-in. Give it its keys under `env`.")
    remedy = suggest(server, config.http_sources, "Declare it under `mcp_servers` or `openapi`.")
    raise InputError(f"The team has no server '{server}'. {remedy}")


def _owner(user: str | None, caller: str | None) -> Owner:
    if user == "" or (caller and not user):
        raise InputError("Give the user's name with --user.")
    return Owner(user, caller or None)
