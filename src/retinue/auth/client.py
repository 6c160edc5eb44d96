"""Gets tokens for agents, and keeps each until it nears its end."""

import base64
import time
from collections.abc import Collection
from typing import Any, Protocol
from urllib.parse import quote_plus

import aiohttp

from retinue.auth.grants import ACCESS_TOKEN, TOKEN_EXCHANGE, Client, Grants
from retinue.auth.issuer import Form, Issuer, OAuthError
from retinue.auth.metadata import TIMEOUT, IssuerUnavailable, discover
from retinue.errors import InputError, Refusal
from retinue.net import http

USED_PART_OF_LIFE = 0.8
MAX_KEPT = 10_000


class Acting(Protocol):
    """The part of a tool's `Context` that says who is calling."""

    agent: str
    scopes: frozenset[str]
    delegators: tuple[str, ...]
    user: str | None
    caller: str | None


class TokenEndpoint(Protocol):
    async def request(self, client: Client, form: Form) -> dict[str, Any]: ...

    async def can_exchange(self) -> bool: ...


class Tokens:
    def __init__(self, grants: Grants, endpoint: TokenEndpoint) -> None:
        self._grants = grants
        self._endpoint = endpoint
        self._kept: dict[tuple[object, ...], tuple[str, float]] = {}

    async def bearer(
        self, acting: Acting, audience: str, scopes: Collection[str], *, fresh: bool = False
    ) -> str:
        """A token for one call, with just the scopes that the call needs. Ask again for each request."""
        if missing := set(scopes) - acting.scopes:
            raise Refusal(f"{acting.agent} does not hold the scope {' '.join(sorted(missing))}.")
        chain = (*acting.delegators, acting.agent)
        # An outside issuer would want the user's own token as proof, and a run has none.
        named = (
            {"user": acting.user, "user_caller": acting.caller}
            if acting.user and not self._grants.outside
            else {}
        )
        user = {field: name for field, name in named.items() if name}
        return await self._token(chain, user, audience, frozenset(scopes), fresh)

    async def own(
        self,
        name: str,
        audience: str | None = None,
        scopes: Collection[str] | None = None,
        *,
        fresh: bool = False,
    ) -> str:
        """A client's own token: by default for the team's server, with all that the client holds."""
        asked = frozenset(self.client(name).scopes if scopes is None else scopes)
        return await self._token((name,), {}, audience or self._grants.team_audience, asked, fresh)

    def client(self, name: str) -> Client:
        client = self._grants.clients.get(name)
        if client is None:
            raise InputError(
                f"'{name}' is neither an agent nor one of oauth_service.clients. "
                f"The clients are: {', '.join(self._grants.clients)}."
            )
        if self._grants.outside and not client.given_secret:
            raise InputError(
                f"'{name}' has no credentials at {self._grants.trust.issuer}. "
                f"Set oauth_service.clients.{name}.client_secret."
            )
        return client

    async def _token(
        self, chain: tuple[str, ...], user: Form, audience: str, scopes: frozenset[str], fresh: bool
    ) -> str:
        key = chain, audience, scopes, *user.values()
        token, good_until = self._kept.get(key, ("", 0))
        if fresh or time.time() >= good_until:
            asked_at = time.time()
            reply = await self._obtain(chain, user, audience, scopes)
            if len(self._kept) >= MAX_KEPT:
                self._kept = {}
            token = reply["access_token"]
            self._kept[key] = token, asked_at + float(reply.get("expires_in", 0)) * USED_PART_OF_LIFE
        return token

    async def _obtain(
        self, chain: tuple[str, ...], user: Form, audience: str, scopes: frozenset[str]
    ) -> dict[str, Any]:
        """The first asker's token, exchanged by each delegate in turn."""
        if len(chain) > 1 and not await self._endpoint.can_exchange():
            chain = chain[-1:]  # Still no more than all of them hold, but the token cannot name them.
        wanted = {"resource": audience} | ({"scope": " ".join(sorted(scopes))} if scopes else {})
        grant = {"grant_type": "client_credentials", **user}
        for name in chain:
            reply = await self._endpoint.request(self.client(name), grant | wanted)
            grant = {
                "grant_type": TOKEN_EXCHANGE,
                "subject_token": reply["access_token"],
                "subject_token_type": ACCESS_TOKEN,
            }
        return reply


class InProcessEndpoint:
    """For a team with no `oauth_service`: the same issuer, called without HTTP."""

    def __init__(self, grants: Grants) -> None:
        self._issuer = Issuer(grants)

    async def request(self, client: Client, form: Form) -> dict[str, Any]:
        return await self._issuer.grant(client.id, client.secret, form)

    async def can_exchange(self) -> bool:
        return True


class DiscoveredEndpoint:
    """The token endpoint of an issuer that runs elsewhere, found through its metadata."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._metadata: dict[str, Any] | None = None

    async def request(self, client: Client, form: Form) -> dict[str, Any]:
        metadata = await self._discovered()
        basic = "client_secret_basic" in metadata.get(
            "token_endpoint_auth_methods_supported", ["client_secret_basic"]
        )
        try:
            return await post_token_request(
                metadata["token_endpoint"], client.id, client.secret, form, basic=basic
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise IssuerUnavailable(self._issuer, error) from None

    async def can_exchange(self) -> bool:
        return TOKEN_EXCHANGE in (await self._discovered()).get("grant_types_supported", ())

    async def _discovered(self) -> dict[str, Any]:
        self._metadata = self._metadata or await discover(self._issuer)
        return self._metadata


async def post_token_request(
    url: str, client_id: str, secret: str | None, form: Form, *, basic: bool = True
) -> dict[str, Any]:
    headers = {"Accept": "application/json"}
    if not secret:
        form = {**form, "client_id": client_id}
    elif basic:  # RFC 6749 has both parts form-encoded first.
        pair = f"{quote_plus(client_id)}:{quote_plus(secret)}"
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    else:
        form = {**form, "client_id": client_id, "client_secret": secret}
    session = await http()
    async with session.post(
        url, data=form, headers=headers, timeout=TIMEOUT, allow_redirects=False
    ) as answer:
        try:
            reply = await answer.json(content_type=None)
        except ValueError:
            reply = None
    match reply:
        case {"access_token": str()} if answer.status == 200:
            return dict(reply)
        case {"error": str(code)}:
            raise OAuthError(code, str(reply.get("error_description", "No reason was given."))[:500])
    raise IssuerUnavailable(url, f"it answered {answer.status} with no token")
