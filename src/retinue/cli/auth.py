"""`retinue auth`: sign-ins, secrets and tokens for callers outside a run, and key rotation."""

import asyncio
from typing import Annotated

import typer

from retinue.auth.grants import Grants
from retinue.auth.keys import KeyRing
from retinue.cli.login import login, logout
from retinue.cli.options import Overlays, Settings, TeamArgument, load
from retinue.cli.terminal import write
from retinue.config.faults import suggest
from retinue.errors import InputError
from retinue.services.access import Services

app = typer.Typer(no_args_is_help=True)
app.command()(login)
app.command()(logout)

ClientArgument = Annotated[
    str, typer.Argument(metavar="CLIENT", help="An agent, or a name under oauth_service.clients.")
]
Target = Annotated[
    str | None,
    typer.Option("--for", metavar="SERVICE", help="A service's name or URL. By default, `retinue serve`."),
]
Scopes = Annotated[
    list[str] | None, typer.Option("--scope", metavar="SCOPE", help="By default, all that the client holds.")
]
Revoke = Annotated[bool, typer.Option("--revoke", help="Also void every token issued so far.")]


@app.command()
def secret(
    team: TeamArgument, client: ClientArgument, overlays: Overlays = None, settings: Settings = None
) -> None:
    """Print a client's secret, for an OAuth library."""
    write(Services(load(team, overlays, settings).config).tokens.client(client).secret)


@app.command()
def token(
    team: TeamArgument,
    client: ClientArgument,
    target: Target = None,
    scope: Scopes = None,
    overlays: Overlays = None,
    settings: Settings = None,
) -> None:
    """Print an access token for a client."""
    services = Services(load(team, overlays, settings).config)
    audience = target and (services.grants.audience(target) or target)
    if audience and ":" not in audience:
        names = [resource.name for resource in services.grants.resources]
        raise InputError(f"The team has no service '{target}'. {suggest(audience, names, 'Give its URL.')}")
    write(asyncio.run(services.tokens.own(client, audience, scope)))


@app.command()
def rotate(
    team: TeamArgument, revoke: Revoke = False, overlays: Overlays = None, settings: Settings = None
) -> None:
    """Sign with a new key from now on. Running services need no restart."""
    grants = Grants.of(load(team, overlays, settings).config)
    if grants.outside:
        raise InputError(f"The keys belong to {grants.trust.issuer}. Rotate them there.")
    key = KeyRing(grants.folder / "keys").rotate(revoke=revoke)
    earlier = "are void" if revoke else "last until they expire"
    write(f"Signing with key {key.jwk['kid']}. Earlier tokens {earlier}.")
