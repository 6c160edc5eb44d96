"""Checks a bearer token as RFC 9068 asks: type, signature, issuer, audience, expiry; then its scopes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jwt

from retinue.auth.grants import Grants, Trust
from retinue.auth.keys import KeyRing
from retinue.auth.metadata import PublishedKeys
from retinue.config.schema import TeamConfig
from retinue.errors import Refusal

# Public-key algorithms only: with a shared secret, whoever can check a token can forge one.
ALGORITHMS = ["EdDSA", *(family + bits for family in ("RS", "PS", "ES") for bits in ("256", "384", "512"))]


class TokenRejected(Refusal):
    """The message never holds the token, so it is safe to show."""

    def __init__(self, reason: str, code: str | None = "invalid_token") -> None:
        super().__init__(reason)
        self.status = 403 if code == "insufficient_scope" else 401
        self.challenge = f'Bearer error="{code}"' if code else "Bearer"
        """The WWW-Authenticate header of RFC 6750."""


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    """Who is acting."""
    scopes: frozenset[str]
    delegators: tuple[str, ...]
    """On whose behalf, the first asker first."""
    claims: dict[str, Any]
    user: str | None = None
    """The end user whom they all work for, and the client that named the user."""
    user_caller: str | None = None


class Keys(Protocol):
    async def find(self, key_id: str | None) -> jwt.PyJWK | None: ...


class Verifier:
    def __init__(self, issuer: str, audiences: Sequence[str] | None, keys: Keys) -> None:
        """Only the issuer itself passes None as `audiences`, to read a token that was made for anyone."""
        self.issuer = issuer
        self._audiences = audiences
        self._keys = keys

    @classmethod
    def trusting(cls, trust: Trust, *audiences: str) -> "Verifier":
        return cls(
            trust.issuer, audiences, KeyRing(trust.keys) if trust.keys else PublishedKeys(trust.issuer)
        )

    @classmethod
    def for_team(cls, config: TeamConfig, also: Iterable[str] = ()) -> "Verifier":
        """For the server of the team itself. `also` lists the addresses that it goes by."""
        grants = Grants.of(config)
        return cls.trusting(grants.trust, grants.team_audience, *also)

    async def verify(self, authorization: str | None, scopes: Collection[str] = ()) -> Caller:
        """Who sent this Authorization header, provided that they hold all of `scopes`."""
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise TokenRejected("Send an access token, as Authorization: Bearer TOKEN.", code=None)
        caller = await self.read(token.strip())
        if missing := set(scopes) - caller.scopes:
            raise TokenRejected(
                f"The token lacks the scope {' '.join(sorted(missing))}.", "insufficient_scope"
            )
        return caller

    async def read(self, token: str) -> Caller:
        try:
            return _caller(await self._claims(token))
        except jwt.ExpiredSignatureError:
            raise TokenRejected("The token has expired.") from None
        except jwt.InvalidAudienceError:
            raise TokenRejected("The token is for another service.") from None
        except jwt.InvalidIssuerError:
            raise TokenRejected("The token is from another issuer.") from None
        except (jwt.PyJWTError, UnicodeError, RecursionError):
            raise TokenRejected("The token is malformed or forged.") from None

    async def _claims(self, token: str) -> dict[str, Any]:
        header = jwt.get_unverified_header(token)
        if str(header.get("typ")).lower().removeprefix("application/") != "at+jwt":
            raise TokenRejected("The token is not an RFC 9068 access token: its typ must be at+jwt.")
        key = await self._keys.find(header.get("kid"))
        if key is None:
            raise TokenRejected(f"The token is not signed with a key of {self.issuer}.")
        return jwt.decode(
            token,
            key,
            ALGORITHMS,
            issuer=self.issuer,
            audience=self._audiences,
            options={
                "require": ["iss", "aud", "sub", "exp"],
                "verify_aud": self._audiences is not None,
                "verify_iat": False,  # An issuer's clock may run a little ahead.
            },
        )


def _caller(claims: dict[str, Any]) -> Caller:
    actors, act = [], claims.get("act")
    while isinstance(act, dict):  # The outermost is the latest.
        actors.append(str(act.get("sub")))
        act = act.get("act")
    user = claims["user"] if actors and isinstance(claims.get("user"), dict) else {}
    *delegators, name = reversed(actors if "id" in user else [*actors, claims["sub"]])
    scopes = frozenset(str(claims.get("scope", "")).split())
    return Caller(name, scopes, tuple(delegators), claims, user.get("id"), user.get("caller"))
