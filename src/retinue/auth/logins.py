"""Keeps each user's OAuth tokens, encrypted, among the store's records, and refreshes them."""

import asyncio
import base64
import hashlib
import json
import os
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

import aiohttp
from yarl import URL

from retinue.auth.client import USED_PART_OF_LIFE, post_token_request
from retinue.auth.issuer import Form, OAuthError
from retinue.auth.metadata import IssuerUnavailable
from retinue.auth.vault import secret_in
from retinue.errors import InputError, Refusal, ToolError
from retinue.journal.store import Store

if TYPE_CHECKING:
    from nacl.secret import Aead

VERSION = 1
SPACE = "credentials"
USER_APPROVALS = "user_tool_approvals.v1"
"""The tools that servers have described to one user. Its keys start as those of `SPACE` do."""
KEY_VARIABLE = "RETINUE_CREDENTIALS_KEY"
MIN_KEY_CHARACTERS = 32
REFRESH_SECONDS = 30
"""A refresh that has not ended by then counts as abandoned."""
POLL_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Owner:
    """Whose credentials. Runs that name no user share one owner."""

    user: str | None = None
    caller: str | None = None

    @property
    def prefix(self) -> str:
        """What the keys of their records start with. It does not spell out a name."""
        return f"{_digest(self.user)}/{_digest(self.caller if self.user else None)}/"


@dataclass(frozen=True, slots=True)
class Login:
    """One user's tokens for one server, with all that refreshing them takes."""

    origins: list[str]
    """The only hosts that the access token is sent to."""
    token_url: str
    client_id: str
    client_secret: str | None = field(repr=False)
    uses_basic: bool
    resource: str | None
    access_token: str = field(default="", repr=False)
    refresh_token: str | None = field(default=None, repr=False)
    renew_at: float | None = None

    async def granted(self, form: Form) -> Self:
        """This login with the tokens that the grant yields. Raises `OAuthError` or `IssuerUnavailable`."""
        asked_at = time.time()
        form = {**form, "resource": self.resource} if self.resource else form
        try:
            reply = await post_token_request(
                self.token_url, self.client_id, self.client_secret, form, basic=self.uses_basic
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise IssuerUnavailable(self.token_url, error) from None
        life = float(reply.get("expires_in") or 0)
        return replace(
            self,
            access_token=reply["access_token"],
            refresh_token=reply.get("refresh_token") or self.refresh_token,
            renew_at=asked_at + life * USED_PART_OF_LIFE if life else None,
        )


class Logins:
    """The logins to one of a team's servers."""

    def __init__(self, store: Store, team: str, server: str, key_file: Path) -> None:
        self._store = store
        self._server = server
        self._suffix = f"{quote(team, safe='')}/{quote(server, safe='')}"
        self._key_file = key_file

    async def has(self, owner: Owner) -> bool:
        return await self._store.get(SPACE, self._key(owner)) is not None

    async def save(self, owner: Owner, login: Login) -> None:
        key = self._key(owner)
        # Sealed together with its key, so that it is of no use in another user's place.
        sealed = self._cipher().encrypt(json.dumps(asdict(login)).encode(), key.encode())
        await self._store.put(SPACE, key, {"version": VERSION, "sealed": base64.b64encode(sealed).decode()})

    async def delete(self, owner: Owner) -> None:
        await self._store.delete(SPACE, self._key(owner))

    async def token(self, owner: Owner, address: str, *, rejected: str | None = None) -> str:
        """The owner's access token for this address, refreshed if it nears its end or was `rejected`."""
        login = await self._load(owner)
        if (origin := str(URL(address).origin())) not in login.origins:
            raise self._must_sign_in(owner, f"The sign-in was for another host than {origin}")
        is_due = login.refresh_token and login.renew_at and time.time() >= login.renew_at
        if is_due or login.access_token == rejected:
            # Shielded, since the server may already have voided the old refresh token.
            login = await asyncio.shield(self._refreshed(owner, login))
        return login.access_token

    async def _refreshed(self, owner: Owner, stale: Login) -> Login:
        """Processes take turns: a server that sees a refresh token twice may revoke the whole grant."""
        if not stale.refresh_token:
            raise self._must_sign_in(owner, "The sign-in has expired")
        lock = f"{self._key(owner)}/refreshing"
        while not await self._store.put(SPACE, lock, {"at": time.time()}, replace=False):
            if (held := await self._store.get(SPACE, lock)) and time.time() > held["at"] + REFRESH_SECONDS:
                await self._store.delete(SPACE, lock)
            await asyncio.sleep(POLL_SECONDS)
        try:
            if (login := await self._load(owner)) == stale:
                form = {"grant_type": "refresh_token", "refresh_token": stale.refresh_token}
                login = await stale.granted(form)
                if await self._load(owner) == stale:  # and so has not been erased or replaced meanwhile
                    await self.save(owner, login)
            return login
        except OAuthError as error:
            raise self._must_sign_in(owner, f"The sign-in could not be renewed ({error.code})") from None
        except IssuerUnavailable as error:
            raise ToolError(
                f"The sign-in to '{self._server}' cannot be renewed now: {error.cause}."
            ) from None
        finally:
            await self._store.delete(SPACE, lock)

    async def _load(self, owner: Owner) -> Login:
        from nacl.exceptions import CryptoError

        key = self._key(owner)
        record: dict[str, Any] | None = await self._store.get(SPACE, key)
        if record is None:
            raise self._must_sign_in(owner, "There is no sign-in yet")
        if record.get("version") != VERSION:
            raise Refusal(f"The sign-in to '{self._server}' is stored in a newer format. Upgrade Retinue.")
        try:
            return Login(
                **json.loads(self._cipher().decrypt(base64.b64decode(record["sealed"]), key.encode()))
            )
        except CryptoError:
            cause = f"The sign-in was encrypted with another key; all machines need the same {KEY_VARIABLE}"
            raise self._must_sign_in(owner, cause) from None

    def _cipher(self) -> "Aead":
        from nacl.secret import Aead

        given = os.environ.get(KEY_VARIABLE, "").strip()
        if 0 < len(given) < MIN_KEY_CHARACTERS:
            raise InputError(f"{KEY_VARIABLE} must hold at least {MIN_KEY_CHARACTERS} random characters.")
        return Aead(hashlib.sha256((given or secret_in(self._key_file)).encode()).digest())

    def _key(self, owner: Owner) -> str:
        return owner.prefix + self._suffix

    def _must_sign_in(self, owner: Owner, cause: str) -> Refusal:
        return Refusal(f"{cause}. {how_to_sign_in(self._server, owner)}")


def how_to_sign_in(server: str, owner: Owner) -> str:
    """The user goes unnamed: a name is text from outside, and this may reach a prompt or a shell."""
    flags = "" if owner.user is None else " --user USER" + (" --caller CALLER" if owner.caller else "")
    return f"Sign in with `retinue auth login TEAM {server}{flags}`."


async def erase_credentials(
    store: Store, user: str, caller: str | None = None, *, any_caller: bool = False
) -> int:
    """Delete a user's sign-ins in every team of this store, and what servers described to them alone.

    Returns how many records went. The tokens are not revoked at their servers.
    """
    prefix = f"{_digest(user)}/" if any_caller else Owner(user, caller).prefix
    found = [(space, key) for space in (SPACE, USER_APPROVALS) for key, _ in await store.scan(space, prefix)]
    for space, key in found:
        await store.delete(space, key)
    return len(found)


def _digest(name: str | None) -> str:
    return hashlib.sha256(json.dumps(name).encode()).hexdigest()[:32]
