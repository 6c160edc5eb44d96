"""Decides what a request to an MCP server or API proves itself with, for this agent and this user."""

import json
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import quote
from uuid import UUID

from retinue.auth.logins import Logins, Owner, how_to_sign_in
from retinue.config.schema.discovery import ToolSource
from retinue.config.secrets import is_worth_redacting, looks_generated
from retinue.config.variables import PLACEHOLDER
from retinue.errors import Refusal
from retinue.tools.base import Context
from retinue.tools.http import Bearer
from retinue.tools.sources.base import TokenFor, fingerprint

_SOUNDS_SECRET = re.compile(r"auth|key|token|secret|pass|cookie|session|credential|jwt|sign", re.IGNORECASE)


@dataclass(slots=True)
class Credentials:
    headers: dict[str, str] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    """For an API's security schemes."""
    bearer: Bearer | None = None
    session: str = ""
    """Equal for requests that may share a session at the server."""
    secrets: set[str] = field(default_factory=set)
    """Those that the team file does not hold, so that nothing else would redact them."""
    remedy: str = "Check its `headers`."
    """What to try if they are refused."""

    @property
    def spellings(self) -> list[str]:
        """The secrets as an answer may quote them, the longest first."""
        spelled = {
            each
            for secret in self.secrets
            for each in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1])
        }
        return sorted(filter(is_worth_redacting, spelled), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in self.spellings:
            text = text.replace(secret, "[secret]")
        return text


class Authenticator:
    """The team file's own Authorization comes first, then the user's sign-in, then the agent's token."""

    def __init__(
        self,
        name: str,
        settings: ToolSource,
        scopes: frozenset[str],
        token_for: TokenFor,
        logins: Logins | None,
    ) -> None:
        self._name = name
        self._settings = settings
        self.scopes = scopes
        self._token_for = token_for
        self.logins = logins
        self._keys: Mapping[str, str] = getattr(settings, "credentials", {})
        self._has_authorization = "authorization" in map(str.lower, settings.headers)

    async def personal(self, context: Context) -> tuple[Owner, str] | None:
        """If the server knows this user from others: who they are, and a digest of what they send it."""
        user = Owner(context.user, context.caller)
        if self._settings.uses_deps:
            try:
                return user, self._from_team_file(context).session
            except Refusal as refusal:
                return user, str(refusal)
        owner = self._owner(context)
        return (owner, "") if await self._has_login(owner) else None

    async def credentials(self, context: Context, audience: str) -> Credentials:
        """Raises `Refusal` if `deps` lacks a value."""
        credentials, owner = self._from_team_file(context), self._owner(context)
        if self._has_authorization:
            return credentials
        sign_in = how_to_sign_in(self._name, owner)
        credentials.remedy = f"Check its `headers` or `oauth_scopes`. Does it use OAuth? {sign_in}"
        if self.logins and (self._settings.oauth or await self._has_login(owner)):
            credentials.bearer = _Remembered(partial(self.logins.token, owner, audience), credentials.secrets)
            credentials.session += owner.prefix
            credentials.remedy = f"Check its `oauth.scopes`. {sign_in}"
        elif self.scopes and not self._keys:
            # A session outlives the run, so it must not hold on to the run's variables and `deps`.
            acting = Context(agent=context.agent, scopes=context.scopes, delegators=context.delegators)
            acting.user, acting.caller = context.user, context.caller
            credentials.bearer = partial(self._token_for, acting, audience, self.scopes)
            credentials.session += fingerprint(
                Owner(acting.user, acting.caller), acting.delegators, acting.agent
            )
        return credentials

    def _owner(self, context: Context) -> Owner:
        is_shared = self._settings.oauth and self._settings.oauth.shared
        return Owner() if is_shared or context.user is None else Owner(context.user, context.caller)

    async def _has_login(self, owner: Owner) -> bool:
        return bool(self.logins and await self.logins.has(owner))

    def _from_team_file(self, context: Context) -> Credentials:
        found = Credentials()

        def filled(name: str, is_secret: bool, placeholder: re.Match[str]) -> str:
            value = self._value(placeholder[1], name, context)
            is_secret = is_secret or bool(_SOUNDS_SECRET.search(f"{name} {placeholder[1]}"))
            if placeholder[1] != "user" and (is_secret or looks_generated(value)):
                found.secrets.add(value)
            return value

        for name, text in self._settings.headers.items():
            found.headers[name] = PLACEHOLDER.sub(partial(filled, name, False), text)
        for name, text in self._keys.items():
            found.keys[name] = PLACEHOLDER.sub(partial(filled, name, True), text)
        if self._settings.uses_deps:
            found.session = fingerprint(found.headers, Owner(context.user, context.caller))
        return found

    def _value(self, expression: str, name: str, context: Context) -> str:
        from minijinja import Environment

        needs = f"'{self._name}' needs {{{{ {expression} }}}} for {name}"
        try:
            value = Environment().eval_expr(expression, deps=context.deps, user=context.user)
        except Exception as error:  # The team's own code may run here, and its message may hold a secret.
            value, cause = None, f"which this run lacks ({getattr(error, 'kind', type(error).__name__)})"
        else:
            cause = "which this run lacks"
        value = value.get_secret_value() if hasattr(value, "get_secret_value") else value
        if value is None or value == "":
            raise Refusal(f"{needs}, {cause}. Check the run's `user` and `deps`.")
        if not isinstance(value, str | int | UUID) or not str(value).strip().isprintable():
            raise Refusal(f"{needs}, which must be one line of text.")
        return str(value).strip()


class _Remembered:
    """A login's bearer. It notes each token as a secret, and knows which one a 401 was about."""

    def __init__(self, token: Callable[..., Awaitable[str]], secrets: set[str]) -> None:
        self._token = token
        self._secrets = secrets
        self._last: str | None = None

    async def __call__(self, *, fresh: bool = False) -> str:
        self._last = await self._token(rejected=self._last if fresh else None)
        self._secrets.add(self._last)
        return self._last
