"""Finds the authorization server at which a person signs in to an MCP server or an API."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import aiohttp
from yarl import URL

from retinue.auth.metadata import TIMEOUT, IssuerUnavailable, fetch_document
from retinue.config.schema.discovery import SignIn
from retinue.errors import InputError
from retinue.net import http, is_this_machine

_REMEDY = "Give `oauth.issuer`, or `oauth.authorization_url` and `oauth.token_url`."
_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}


@dataclass(frozen=True, slots=True)
class Provider:
    """What is known of where and for what to sign in."""

    metadata: Mapping[str, Any] = field(default_factory=dict)
    """In the words of RFC 8414."""
    issuer: str | None = None
    """Where to ask for the metadata, while there is none."""
    scopes: tuple[str, ...] = ()
    resource: str | None = None
    """What the token is to be bound to (RFC 8707)."""

    @classmethod
    def at(cls, authorization_url: str, token_url: str, scopes: Iterable[str] = ()) -> "Provider":
        metadata = {"authorization_endpoint": authorization_url, "token_endpoint": token_url}
        return cls(metadata, scopes=tuple(scopes))

    def endpoint(self, name: str) -> str:
        """Codes and tokens pass through it, so it must be encrypted or on this machine."""
        if not isinstance(written := self.metadata.get(name), str):
            raise InputError(f"The authorization server names no {name}. {_REMEDY}")
        url = URL(written)
        if url.scheme != "https" and not (url.scheme == "http" and is_this_machine(url.host or "")):
            raise InputError(f"The authorization server's {name}, {written}, must start with https://.")
        return written


async def named_by(address: str, *, is_mcp: bool) -> Provider:
    """What a server says of itself, in its 401 and in its metadata (RFC 9728)."""
    url = URL(address).with_query(None).with_user(None)
    challenge = await _challenge(address) if is_mcp else {}
    well_known = f"{url.origin()}/.well-known/oauth-protected-resource"
    places = [challenge.get("resource_metadata"), well_known + url.raw_path.rstrip("/"), well_known]
    scopes = tuple(challenge.get("scope", "").split())
    match await _first_document(places, "authorization_servers"):
        case {"authorization_servers": [str(issuer), *_], "resource": str(resource)} as found:
            # Or a server could have the person fetch a token that is meant for another.
            if not f"{str(url).rstrip('/')}/".startswith(f"{str(URL(resource)).rstrip('/')}/"):
                raise InputError(f"The server at {url} asks for a token for another address, {resource}.")
            return Provider({}, issuer, scopes or tuple(found.get("scopes_supported") or ()), resource)
    # Before MCP's version of June 2025, a server was its own authorization server.
    return Provider({}, str(url.origin()), scopes, str(url) if is_mcp else None)


async def completed(found: Provider, settings: SignIn) -> Provider:
    """The provider with its metadata. What the team file says wins over what was found."""
    if settings.scopes is not None:
        found = replace(found, scopes=tuple(settings.scopes))
    if settings.authorization_url and settings.token_url:
        return replace(found, metadata=Provider.at(settings.authorization_url, settings.token_url).metadata)
    if found.metadata and not settings.issuer:
        return found
    issuer = str(settings.issuer or found.issuer).rstrip("/")
    origin, path = URL(issuer).origin(), URL(issuer).raw_path.rstrip("/")
    places = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{issuer}/.well-known/openid-configuration",
    ]
    if not (metadata := await _first_document(places, "authorization_endpoint")):
        raise InputError(f"{issuer} does not say where to sign in. If it uses OAuth: {_REMEDY}")
    if str(metadata.get("issuer")).rstrip("/") != issuer:
        raise InputError(
            f"The authorization server at {issuer} calls itself {metadata.get('issuer')}. {_REMEDY}"
        )
    return replace(found, metadata=metadata)


async def _first_document(places: Iterable[str | None], key: str) -> dict[str, Any]:
    for place in dict.fromkeys(filter(None, places)):
        if key in (document := await fetch_document(place, place) or {}):
            return document
    return {}


async def _challenge(address: str) -> dict[str, str]:
    """The parameters of the WWW-Authenticate header with which a request without a token is refused."""
    headers = {"Accept": "application/json, text/event-stream"}
    try:
        request = (await http()).post(
            address, json=_PING, headers=headers, timeout=TIMEOUT, allow_redirects=False
        )
        async with request as response:
            header = ",".join(response.headers.getall("WWW-Authenticate", ()))
    except (aiohttp.ClientError, TimeoutError) as error:
        raise IssuerUnavailable(str(URL(address).origin()), error) from None
    return {
        name: quoted or bare for name, quoted, bare in re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', header)
    }
