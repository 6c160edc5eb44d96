"""The rules for issuing tokens, with no HTTP: client credentials and token exchange."""

import hmac
import math
import secrets
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import jwt

from retinue.auth.grants import ACCESS_TOKEN, TOKEN_EXCHANGE, Client, Grants
from retinue.auth.keys import ALGORITHM, KeyRing
from retinue.auth.verifier import Caller, TokenRejected, Verifier
from retinue.errors import Refusal

MAX_CHAIN = 32
Form = Mapping[str, str]


class OAuthError(Refusal):
    """An error reply of RFC 6749, section 5.2."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(f"The token service refused ({code}): {description}")
        self.code, self.description = code, description


class Issuer:
    def __init__(self, grants: Grants) -> None:
        self._grants = grants
        self._clients = {client.id: client for client in grants.clients.values()}
        self.keys = KeyRing(grants.folder / "keys")

    def jwks(self) -> dict[str, Any]:
        self.keys.signer(self._grants.key_days * 86_400)  # Publish a key before its first token.
        return self.keys.jwks()

    async def grant(self, client_id: str, secret: str, form: Form) -> dict[str, Any]:
        """Answer a token request, or raise `OAuthError`."""
        client = self._clients.get(client_id)
        if client is None or not hmac.compare_digest(secret.encode(), client.secret.encode()):
            raise OAuthError("invalid_client", "The client id or secret is wrong.")
        match form.get("grant_type"):
            case "client_credentials":
                scopes = _narrowed(form, frozenset(client.scopes))
                return self._issue(client, self._audience(form, scopes), scopes, _subject(client, form))
            case grant_type if grant_type == TOKEN_EXCHANGE:
                return await self._exchange(client, form)
            case None | "":
                raise OAuthError("invalid_request", "grant_type is missing.")
        raise OAuthError("unsupported_grant_type", f"Use client_credentials or {TOKEN_EXCHANGE}.")

    async def _exchange(self, client: Client, form: Form) -> dict[str, Any]:
        """The client acts for the subject: for the same audience, no longer, and with what both hold."""
        subject = await self._presented(form, "subject_token")
        if "actor_token" in form and (await self._presented(form, "actor_token")).name != client.id:
            raise OAuthError("invalid_request", "actor_token belongs to another client.")
        if form.get("requested_token_type", ACCESS_TOKEN) != ACCESS_TOKEN:
            raise OAuthError("invalid_request", "Only access tokens are issued.")
        asker = self._clients.get(subject.name)
        if asker is None or client.id not in asker.actors:
            raise OAuthError("invalid_request", f"{subject.name} does not delegate to {client.id}.")
        if len(subject.delegators) >= MAX_CHAIN:
            raise OAuthError("invalid_request", f"A chain holds at most {MAX_CHAIN} delegations.")
        scopes = _narrowed(form, subject.scopes & set(client.scopes))
        audience = subject.claims["aud"]
        if form.keys() & {"resource", "audience"} and self._audience(form, scopes) != audience:
            raise OAuthError("invalid_target", "subject_token is for another audience.")
        act = {"sub": client.id} | ({"act": subject.claims["act"]} if "act" in subject.claims else {})
        claims = {name: subject.claims[name] for name in subject.claims.keys() & {"sub", "user"}} | {
            "act": act
        }
        reply = self._issue(client, audience, scopes, claims, not_after=subject.claims["exp"])
        return {**reply, "issued_token_type": ACCESS_TOKEN}

    async def _presented(self, form: Form, field: str) -> Caller:
        if form.get(f"{field}_type") != ACCESS_TOKEN or not form.get(field):
            raise OAuthError("invalid_request", f"Send {field}, and {field}_type={ACCESS_TOKEN}.")
        try:
            return await Verifier(self._grants.trust.issuer, None, self.keys).read(form[field])
        except TokenRejected as rejection:
            raise OAuthError("invalid_request", f"{field}: {rejection}") from None

    def _audience(self, form: Form, scopes: frozenset[str]) -> str:
        targets = {form[field] for field in ("resource", "audience") if field in form}
        users = self._grants.audiences_using(scopes)
        if not targets and len(users) <= 1:
            return users[0] if users else self._grants.team_audience
        if not targets:
            raise OAuthError("invalid_scope", "These scopes are for several services. Name one as resource.")
        if len(targets) > 1:
            raise OAuthError("invalid_target", "A token is bound to one resource.")
        target = targets.pop()
        if audience := self._grants.audience(target):
            return audience
        # MCP and OpenAPI servers may be anywhere, but a tool service's scope never goes to a stranger.
        if scopes and not users and _is_absolute_uri(target):
            return target
        raise OAuthError("invalid_target", "The resource is not a service that these scopes are for.")

    def _issue(
        self,
        client: Client,
        audience: str,
        scopes: frozenset[str],
        claims: dict[str, Any],
        not_after: float = math.inf,
    ) -> dict[str, Any]:
        now, scope = time.time(), " ".join(sorted(scopes))
        expiry = min(math.ceil(now) + self._grants.token_seconds, not_after)
        key = self.keys.signer(self._grants.key_days * 86_400)
        token = jwt.encode(
            {
                "iss": self._grants.trust.issuer,
                "aud": audience,
                "client_id": client.id,
                "scope": scope,
                "iat": int(now),
                "exp": expiry,
                "jti": secrets.token_urlsafe(16),
                **claims,
            },
            key.private,
            ALGORITHM,
            headers={"typ": "at+jwt", "kid": key.jwk["kid"]},
        )
        return {
            "access_token": token,
            "token_type": "Bearer",
            "expires_in": int(expiry - now),
            "scope": scope,
        }


def _subject(client: Client, form: Form) -> dict[str, Any]:
    """An agent at work for an end user is the actor, and the user is the subject."""
    if not (user := form.get("user")):
        return {"sub": client.id}
    if not client.is_agent:
        raise OAuthError("unauthorized_client", "Only the team's agents act for a user.")
    caller = form.get("user_caller")
    # Two callers may each have an "ada", and a service that reads only `sub` must tell them apart.
    subject = "/".join(name.replace("%", "%25").replace("/", "%2F") for name in (caller, user) if name)
    return {"sub": subject, "user": {"id": user, "caller": caller}, "act": {"sub": client.id}}


def _narrowed(form: Form, held: frozenset[str]) -> frozenset[str]:
    """The scopes that were asked for, or all those held when the request names none."""
    asked = frozenset(form.get("scope", "").split())
    if missing := asked - held:
        raise OAuthError("invalid_scope", f"Not granted: {' '.join(sorted(missing))}.")
    return asked or held


def _is_absolute_uri(text: str) -> bool:
    try:
        return bool(urlsplit(text).scheme) and "#" not in text
    except ValueError:
        return False
