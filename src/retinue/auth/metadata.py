"""Reads what an issuer publishes: its metadata (RFC 8414) and its keys."""

import asyncio
import math
import time
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import jwt

from retinue.errors import RetinueError
from retinue.net import http, proxy_fault

TIMEOUT = aiohttp.ClientTimeout(total=15)
KEYS_FRESH_SECONDS = 60
REFETCH_PAUSE_SECONDS = 1


class IssuerUnavailable(RetinueError):
    def __init__(self, issuer: str, cause: Exception | str) -> None:
        if isinstance(cause, Exception) and (fault := proxy_fault(cause)):
            cause = fault.rstrip(".")
        self.issuer, self.cause = issuer, str(cause) or "it did not answer in time"
        super().__init__(
            f"Cannot use the token issuer at {issuer}: {self.cause}. Start it, or correct oauth_service."
        )


async def discover(issuer: str) -> dict[str, Any]:
    parts = urlsplit(issuer.rstrip("/"))
    oauth = parts._replace(path=f"/.well-known/oauth-authorization-server{parts.path}").geturl()
    openid = f"{parts.geturl()}/.well-known/openid-configuration"
    metadata = await fetch_document(issuer, oauth) or await fetch_document(issuer, openid)
    if not metadata or not {"issuer", "token_endpoint", "jwks_uri"} <= metadata.keys():
        raise IssuerUnavailable(issuer, f"neither {oauth} nor {openid} holds its metadata")
    if metadata["issuer"] != issuer:
        raise IssuerUnavailable(issuer, f"it calls itself {metadata['issuer']!r}")
    return metadata


async def fetch_document(issuer: str, url: str) -> dict[str, Any] | None:
    try:
        async with (await http()).get(url, timeout=TIMEOUT, allow_redirects=False) as response:
            document = await response.json(content_type=None) if response.status == 200 else None
    except ValueError:
        return None
    except (aiohttp.ClientError, TimeoutError) as error:
        raise IssuerUnavailable(issuer, error) from None
    return document if isinstance(document, dict) else None


class PublishedKeys:
    """An issuer's JWKS, fetched again when it grows old or a token names a key that is not in it."""

    def __init__(self, issuer: str) -> None:
        self._issuer = issuer
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = -math.inf
        self._fetching = asyncio.Lock()

    async def find(self, key_id: str | None) -> jwt.PyJWK | None:
        asked_at = time.monotonic()
        if key_id not in self._keys or asked_at - self._fetched_at > KEYS_FRESH_SECONDS:
            async with self._fetching:
                if self._fetched_at < asked_at:
                    await self._fetch()
        return self._keys.get(key_id)

    async def _fetch(self) -> None:
        # The pause keeps tokens with made-up key ids from turning this service against its issuer.
        await asyncio.sleep(max(0, self._fetched_at + REFETCH_PAUSE_SECONDS - time.monotonic()))
        started = time.monotonic()
        document = await fetch_document(self._issuer, (await discover(self._issuer))["jwks_uri"])
        try:
            self._keys = {key.key_id: key for key in jwt.PyJWKSet.from_dict(document or {}).keys}
        except jwt.PyJWTError:
            raise IssuerUnavailable(self._issuer, "it publishes no usable key") from None
        self._fetched_at = started
