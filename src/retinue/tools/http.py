"""Calls tools over HTTP, with a bearer token that is fetched for each request."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol
from urllib.parse import quote

import aiohttp
from yarl import URL

from retinue.errors import Refusal, ToolError
from retinue.net import http, proxy_fault
from retinue.tools.base import Context

MAX_ANSWER_BYTES = 10_000_000
MAX_REASON_CHARACTERS = 4000


class Bearer(Protocol):
    async def __call__(self, *, fresh: bool = False) -> str:
        """The token for one request. `fresh` says that the last one was rejected."""


class Unreachable(ToolError):
    """The connection failed or broke. The service may or may not have seen the request."""


class Unauthorized(Refusal):
    """The service answered 401."""


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    charset: str | None = None

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        try:
            return self.body.decode(self.charset or "utf-8", errors="replace").removeprefix("\ufeff")
        except LookupError:
            return replace(self, charset=None).text

    @property
    def value(self) -> Any:
        """The body as JSON, or as text if it is not JSON."""
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError):
            return self.text

    @property
    def reason(self) -> str:
        """What a failed request's answer says went wrong: all of its body, since details stand anywhere."""
        told = self.value
        if isinstance(told, dict):
            told = {key: value for key, value in told.items() if key != "success" and value is not None}
            if len(told) == 1 and told.keys() < {"error", "detail", "message"}:
                [told] = told.values()
        text = told if isinstance(told, str) else json.dumps(told, ensure_ascii=False)
        if len(text) > MAX_REASON_CHARACTERS:  # The details may follow a stack trace, or precede one.
            text = f"{text[: MAX_REASON_CHARACTERS // 2]} [...] {text[-MAX_REASON_CHARACTERS // 2 :]}"
        notes = [f"Retry-After: {self.headers['Retry-After']}"] if "Retry-After" in self.headers else []
        if 300 <= self.status < 400 and "Location" in self.headers:  # Its query may hold a key.
            notes.append(
                f"Location: {self.headers['Location'].partition('?')[0]}; redirects are not followed"
            )
        return (text or "it gave no reason") + "".join(f" ({note})" for note in notes)


async def send(
    method: str,
    url: str | URL,
    *,
    bearer: Bearer | None = None,
    headers: Mapping[str, str] | None = None,
    seconds: float | None = None,
    max_bytes: int | None = MAX_ANSWER_BYTES,
    secrets: Iterable[str] = (),
    **request: Any,
) -> Answer:
    """Make one request. A 401 gets one more try with a new token; then 401 and 403 raise `Refusal`.

    Some services quote the request back, so the token and any `secrets` are taken out of the answer.
    """
    if seconds:
        request["timeout"] = aiohttp.ClientTimeout(total=seconds)
    hidden = set(secrets)
    for fresh in (False, True):
        token = await bearer(fresh=fresh) if bearer else None
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        hidden |= {token} if token else set()
        answer = await _exchange(
            method, url, max_bytes, headers={**(headers or {}), **authorization}, **request
        )
        if answer.status != 401 or not token:
            break
    for secret in sorted(hidden, key=len, reverse=True):
        answer = replace(answer, body=answer.body.replace(secret.encode(), b"[token]"))
    if answer.status in (401, 403):
        refusal = Unauthorized if answer.status == 401 else Refusal
        raise refusal(f"The service refused the call ({answer.status}): {answer.reason}")
    return answer


async def _exchange(method: str, url: str | URL, max_bytes: int | None, **request: Any) -> Answer:
    session = await http()
    try:
        # A redirect could take the token and the arguments to an address that the team never named.
        async with session.request(method, url, allow_redirects=False, **request) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if max_bytes and len(body) > max_bytes:
                    raise ToolError(f"The service's answer is over {max_bytes:,} bytes. Ask for less.")
            return Answer(response.status, bytes(body), response.headers, response.charset)
    except (aiohttp.ClientError, TimeoutError) as error:
        # These two would quote the whole URL, whose query may hold a key.
        quotes_url = isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL)
        cause = proxy_fault(error) or (type(error).__name__ if quotes_url or not str(error) else error)
        raise Unreachable(f"Cannot reach the service at {URL(url).origin()}: {cause}") from None


async def call_service(url: str, arguments: dict[str, Any], context: Context, bearer: Bearer | None) -> Any:
    """POST the arguments, and read an answer that is `{success, result, error}` or any other JSON."""
    headers = {"Idempotency-Key": quote(context.idempotency_key, safe=":/")}
    answer = await send("POST", url, bearer=bearer, headers=headers, json=arguments)
    match answer.value:
        case {"success": False}:
            raise ToolError(answer.reason)
        case _ if not answer.ok:
            raise ToolError(f"The service answered {answer.status}: {answer.reason}")
        case {"success": True, "result": result}:
            return result
        case value:
            return value
