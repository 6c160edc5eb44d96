"""What an error from a model server means: whether to try again, when, and what to tell the user."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import aiohttp

from retinue.errors import ModelError, PromptTooLong
from retinue.models.failures import BadCall, BrokenReply, Declined, RateLimited, Transient
from retinue.models.wire.endpoint import Endpoint

MAX_QUOTED = 500

_SET_THE_WINDOW = "Set llm.context_window, so that older history is left out."
_TOO_LONG = re.compile(
    r"context.length.exceeded|maximum context length|exceeds? the (available |model's )?context"
    r"|exceed_context|context (overflow|length of only)|prompt is too long|exceeds the maximum \w+ of tokens"
    r"|exceed context limit",
    re.IGNORECASE,
)
_TOO_LARGE_FOR_THE_RATE = re.compile(r"request too large for", re.IGNORECASE)
# llama.cpp answers 500 when its chat template refuses a request, and would again.
_PERMANENT = re.compile(r"insufficient_quota|[Jj]inja|must alternate|raise_exception|not supported")
_RATE_LIMIT = re.compile(r"rate.limit|RESOURCE_EXHAUSTED|'code': '?429\b", re.IGNORECASE)
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|millisec|h|m|s)[a-z]*", re.IGNORECASE)
_STATED_WAIT = re.compile(
    rf"(?:retry_?delay\W+|(?:retry|try again) (?:in|after) )((?:{_SPAN.pattern} ?)+)", re.IGNORECASE
)
_SECONDS = {"ms": 0.001, "millisec": 0.001, "s": 1, "m": 60, "h": 3600}


def reported(error: Any) -> ModelError:
    """An error that came inside a reply whose status said that all was well."""
    if _TOO_LONG.search(str(error)):
        return PromptTooLong(f"The prompt is too long for the model. {_SET_THE_WINDOW}")
    said, message = str(error)[: 20 * MAX_QUOTED], f"it reports an error: {explanation(error)}"
    if "tool_use_failed" in said:
        return BadCall(message)
    if _RATE_LIMIT.search(said):
        failure = RateLimited(f"The model's server is limiting requests: {explanation(error)}")
        failure.wait = _stated_wait(said)
        return failure
    return BrokenReply(message)


def explanation(error: Any) -> str:
    """The sentence inside any of the shapes that servers give to errors, on one printable line."""
    if isinstance(error, list) and len(error) == 1:
        return explanation(error[0])
    if isinstance(error, dict) and (
        inner := error.get("error") or error.get("message") or error.get("detail")
    ):
        return explanation(error.get("message") or inner)
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(error)[: 4 * MAX_QUOTED]).split())
    return line if len(line) <= MAX_QUOTED else line[:MAX_QUOTED].rpartition(" ")[0] + " …"


def refusal(endpoint: Endpoint, response: aiohttp.ClientResponse, error: Any) -> ModelError:
    """The failure that an HTTP error stands for. `error` is its body, as JSON or text."""
    status, said = response.status, str(error)[: 20 * MAX_QUOTED]
    if "tool_use_failed" in said or "json_validate_failed" in said:  # Groq checks what the model wrote.
        return reported(error)
    cause = endpoint.redact(explanation(error)).rstrip(".") or response.reason
    message = f"HTTP {status} from {endpoint.label}: {cause}. {_remedy(endpoint, status, said)}".strip()
    if (status != 429 and _TOO_LONG.search(said)) or _TOO_LARGE_FOR_THE_RATE.search(said):
        return PromptTooLong(f"{message} {_SET_THE_WINDOW}")
    is_transient = status in (408, 409, 425, 429) or (status >= 500 and status != 501)
    if not is_transient or _PERMANENT.search(said):
        return Declined(message, status, said)
    failure = RateLimited(message) if status == 429 else Transient(message)
    wait = retry_after(response.headers)
    failure.wait = _stated_wait(said) if wait is None else wait
    return failure


def _remedy(endpoint: Endpoint, status: int, said: str) -> str:
    if status in (401, 403):
        variable = f" or {endpoint.key_variable}" if endpoint.key_variable else ""
        return f"{'Check' if endpoint.key else 'Set'} llm.api_key{variable}."
    if status in (404, 405) or status < 400:
        return "Check llm.model, and llm.base_url, which usually ends in /v1."
    return ""


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * unit
        except ValueError:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else math.nan
        if not math.isnan(seconds):
            return max(seconds, 0)
    return None


def _stated_wait(said: str) -> float | None:
    """The longest wait that an error names, as in `retryDelay: 7s` or `Please try again in 1m2.5s`."""
    waits = [
        sum(float(number) * _SECONDS[unit.lower()] for number, unit in _SPAN.findall(found[1]))
        for found in _STATED_WAIT.finditer(said)
    ]
    waits += map(float, re.findall(r"retry_after(?:_seconds)?\W+(\d+(?:\.\d+)?)", said))
    return max(waits, default=None)
