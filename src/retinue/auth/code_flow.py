"""Signs a person in through their browser: OAuth's authorization code flow, with PKCE (RFC 7636, 8252)."""

import asyncio
import base64
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from retinue.auth.logins import Login
from retinue.auth.metadata import TIMEOUT, IssuerUnavailable
from retinue.auth.provider import Provider
from retinue.config.schema.discovery import SignIn
from retinue.errors import InputError, RetinueError
from retinue.net import http

SECONDS_TO_SIGN_IN = 600

Query = Mapping[str, str]
_SIMPLEST = ("none", "client_secret_post")


async def sign_in(
    provider: Provider, settings: SignIn, origins: list[str], show: Callable[[str], None]
) -> Login:
    """`show` gets the address that the person must open. Returns once they have agreed there."""
    page, token_url = provider.endpoint("authorization_endpoint"), provider.endpoint("token_endpoint")
    if "S256" not in provider.metadata.get("code_challenge_methods_supported", ["S256"]):
        raise InputError("The authorization server does not support PKCE with S256, which Retinue requires.")
    state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
    async with _redirect_listener(URL(settings.redirect_uri), state) as (redirect_uri, redirected):
        client = await _client(provider, settings, redirect_uri)
        asked = {"client_id": client["client_id"], "redirect_uri": redirect_uri, "state": state}
        show(str(URL(page).update_query(asked | _request(provider, verifier) | settings.parameters)))
        try:
            code = _code_in(await asyncio.wait_for(redirected, SECONDS_TO_SIGN_IN), provider)
        except TimeoutError:
            raise RetinueError(f"Nobody signed in within {SECONDS_TO_SIGN_IN // 60} minutes.") from None
    uses_basic = client.get("token_endpoint_auth_method") != "client_secret_post"
    login = Login(
        origins, token_url, client["client_id"], client.get("client_secret"), uses_basic, provider.resource
    )
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    return await login.granted(grant | {"redirect_uri": redirect_uri})


def _request(provider: Provider, verifier: str) -> dict[str, str]:
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")
    request = {"response_type": "code", "code_challenge": challenge, "code_challenge_method": "S256"}
    scopes = _scopes(provider)
    optional = {
        "scope": " ".join(scopes),
        "prompt": "consent" if "offline_access" in scopes else None,
        "resource": provider.resource,
    }
    return request | {name: value for name, value in optional.items() if value}


def _scopes(provider: Provider) -> list[str]:
    """OpenID providers refresh only with `offline_access`. Alone, it would displace their default scopes."""
    is_offered = provider.scopes and "offline_access" in (provider.metadata.get("scopes_supported") or ())
    return list(dict.fromkeys([*provider.scopes, *(["offline_access"] if is_offered else [])]))


def _code_in(answer: Query, provider: Provider) -> str:
    issuer = provider.metadata.get("issuer")
    promises_issuer = provider.metadata.get("authorization_response_iss_parameter_supported")
    if issuer and (promises_issuer or "iss" in answer) and answer.get("iss") != issuer:  # RFC 9207
        raise RetinueError(f"The answer in the browser did not come from {issuer}. Nothing was stored.")
    if "code" not in answer:
        reason = f"{answer.get('error', 'no code')}: {answer.get('error_description', 'no reason was given')}"
        raise RetinueError(f"The sign-in was refused ({reason[:500]}). Nothing was stored.")
    return answer["code"]


async def _client(provider: Provider, settings: SignIn, redirect_uri: str) -> dict[str, Any]:
    """The client that the team file names, or else one that is registered now (RFC 7591)."""
    methods = provider.metadata.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"]
    with_secret = "client_secret_basic" if "client_secret_basic" in methods else "client_secret_post"
    if settings.client_id:
        given = {"client_id": settings.client_id, "client_secret": settings.client_secret}
        return given | {"token_endpoint_auth_method": with_secret}
    remedy = (
        "Register an app there yourself, with a redirect URI such as http://127.0.0.1:8976/callback, "
        "and give its `client_id`, its `redirect_uri` and any `client_secret` under `oauth`."
    )
    if "registration_endpoint" not in provider.metadata:
        raise InputError(f"The authorization server does not let programs register themselves. {remedy}")
    url = provider.endpoint("registration_endpoint")
    wanted = {
        "client_name": "Retinue",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": next((each for each in _SIMPLEST if each in methods), with_secret),
    }
    # Some servers grant only what was registered, and others register only what they list.
    listed = provider.metadata.get("scopes_supported")
    if scopes := [scope for scope in _scopes(provider) if not listed or scope in listed]:
        wanted["scope"] = " ".join(scopes)
    try:
        async with (await http()).post(url, json=wanted, timeout=TIMEOUT, allow_redirects=False) as response:
            reply = await response.json(content_type=None)
    except ValueError:
        reply = None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise IssuerUnavailable(url, error) from None
    if isinstance(reply, dict) and isinstance(reply.get("client_id"), str):
        return wanted | reply
    reason = f"{response.status}: {str(reply)[:300]}"
    raise InputError(f"The authorization server refused to register Retinue ({reason}). {remedy}")


@asynccontextmanager
async def _redirect_listener(wanted: URL, state: str) -> AsyncIterator[tuple[str, asyncio.Future[Query]]]:
    """Listens on loopback. Yields its address, and the query of the first request with the right `state`."""
    redirected: asyncio.Future[Query] = asyncio.get_running_loop().create_future()

    async def answer(request: web.BaseRequest) -> web.Response:
        if redirected.done() or not secrets.compare_digest(
            request.query.get("state", "").encode(), state.encode()
        ):
            return web.Response(status=400, text="This is not the sign-in that Retinue is waiting for.")
        redirected.set_result(dict(request.query))
        return web.Response(text="You can close this page, and return to the terminal.")

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", wanted.explicit_port or 0).start()
        except OSError as error:
            raise InputError(
                f"Cannot listen at {wanted}: {error.strerror}. Free the port, or change `oauth.redirect_uri`."
            ) from None
        yield str(wanted.with_port(runner.addresses[0][1])), redirected
    finally:
        await runner.cleanup()
