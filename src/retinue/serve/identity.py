"""Who a request is from and whom it is for: by its token, by the app around this one, or by a header."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote_to_bytes
from uuid import UUID

from starlette.requests import Request

from retinue.auth.verifier import TokenRejected
from retinue.config.schema.serving import APPROVE_SCOPE, METRICS_SCOPE, RUN_SCOPE
from retinue.serve.gateway import Caller
from retinue.serve.problems import Problem
from retinue.serve.versions import Version
from retinue.tools.functions import call_function

USER_HEADER = "Retinue-User"

Identify = Callable[[Request], Any]
"""Gives the name of whoever is signed in, or None. It may be async."""


@dataclass(frozen=True, slots=True)
class HostApp:
    """What the app that mounts the team knows of a request."""

    user: Identify | None = None
    approver: Identify | None = None

    async def identify(self, caller: Caller, request: Request) -> Caller:
        """Once the app tells people apart, an end user can no longer approve their own calls."""
        if not (self.user or self.approver):
            return caller
        user, approver = await _name(self.user, request), await _name(self.approver, request)
        scopes = caller.scopes if approver else caller.scopes & {RUN_SCOPE}
        if self.user and user is None:
            scopes -= {RUN_SCOPE}
        if not scopes:
            raise Problem(401, "not_signed_in", "Sign in first.")
        return replace(caller, scopes=scopes, approver=approver).acting_for(user)


async def token_holder(request: Request, version: Version) -> Caller:
    if version.verifier is None:
        return Caller()
    try:
        token = await version.verifier.verify(request.headers.get("authorization"))
    except TokenRejected as rejection:
        challenge = {"WWW-Authenticate": rejection.challenge}
        raise Problem(rejection.status, "invalid_token", str(rejection), headers=challenge) from None
    # One program that acts for two others is two callers, so their users of one name stay apart too.
    chain = [*filter(None, [token.user_caller]), *token.delegators, token.name]
    caller = Caller(" > ".join(chain), token.scopes)
    if not caller.scopes & {APPROVE_SCOPE, METRICS_SCOPE}:
        caller.require(RUN_SCOPE)
    is_subject = version.runner.config.serve.users == "token"
    return caller.acting_for(token.user or (token.claims["sub"] if is_subject else None))


def user_in_header(request: Request) -> str | None:
    """UTF-8, percent-encoded or not."""
    if (value := request.headers.get(USER_HEADER)) is None:
        return None
    try:
        return unquote_to_bytes(value.encode("latin-1")).decode()
    except UnicodeError:
        raise Problem(400, "invalid_request", f"{USER_HEADER} must be percent-encoded UTF-8.") from None


def user_in(metadata: Mapping[str, Any]) -> str | None:
    """The user that an MCP or A2A request names in its metadata."""
    if isinstance(user := metadata.get("user"), str | None):
        return user
    raise Problem(400, "invalid_request", "The `user` in the metadata must be text.", param="user")


async def _name(identify: Identify | None, request: Request) -> str | None:
    name = await call_function(identify, request) if identify else None
    if name is None or name is False or name == "":
        return None
    if name is True or not isinstance(name, str | int | UUID):
        raise TypeError(f"A function given to asgi() returned {type(name).__name__}. Return a name or None.")
    return str(name)
