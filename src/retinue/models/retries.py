"""Wrappers that ask again: the same model after a transient failure, another after a permanent one."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import replace

from retinue.errors import ModelError, PromptTooLong
from retinue.models.base import Model, Reply, Request
from retinue.models.failures import (
    BadCall,
    BrokenReply,
    MissingCall,
    RateLimited,
    RequestFailed,
    Transient,
    billed_for,
)
from retinue.models.wrapper import Wrapper

FIRST_WAIT = 0.25
NOTICEABLE_WAIT = 2
LONGEST_BACKOFF = 30
LONGEST_RETRY_AFTER = 600
RATE_LIMIT_SECONDS = 120
"""How long one request waits for a rate limit to lift: two of the minutes that vendors count by."""
LONGEST_RATE_LIMIT_BACKOFF = 8

_CORRECTIONS: dict[type[Transient], str] = {
    BadCall: "Your tool call was cut short or invalid, so nothing ran. "
    "Make it again, whole, with arguments that fit the tool's schema.",
    MissingCall: "An answer in words cannot be used here.",
}


class Retrying(Wrapper):
    def __init__(self, model: Model, retries: int, *, waits_out_rate_limits: bool = False) -> None:
        """With `waits_out_rate_limits`, those use up no retries for the first `RATE_LIMIT_SECONDS`."""
        super().__init__(model)
        self._retries = retries
        self._rate_limit_seconds = RATE_LIMIT_SECONDS if waits_out_rate_limits else 0

    async def complete(self, request: Request) -> Reply:
        failures: list[Transient] = []
        try:
            reply = await self._first_reply(request, failures)
        except RequestFailed as last:
            last.billed = [*_billed(failures), *last.billed]
            raise
        reply.notes += dict.fromkeys(f"Asked again. {failure}" for failure in failures)
        for part in _billed(failures):
            _add_usage(reply, part)
        return reply

    async def _first_reply(self, request: Request, failures: list[Transient]) -> Reply:
        deadline, messages = time.monotonic() + request.seconds_left, request.messages
        retries_left, rate_limited_for = self._retries, 0.0
        while True:
            try:
                return await self.model.complete(request)
            except Transient as failure:
                failures.append(last := failure)
            is_waited_out = isinstance(last, RateLimited) and rate_limited_for < self._rate_limit_seconds
            retries_left -= not is_waited_out
            if retries_left < 0:
                raise RequestFailed(f"{last} Tried {len(failures)} times." if failures[1:] else str(last))
            wait = _wait(last, len(failures), deadline - time.monotonic())
            rate_limited_for += wait * is_waited_out
            if request.on_wait and wait >= NOTICEABLE_WAIT:
                await request.on_wait(f"Waiting {wait:.0f} s to ask again. {last}")
            await asyncio.sleep(wait)
            request = replace(request, seconds_left=deadline - time.monotonic())
            if correction := _CORRECTIONS.get(type(last)):
                request.messages = [*messages, {"role": "user", "content": correction}]


def _wait(failure: Transient, attempts: int, seconds_left: float) -> float:
    """How long to wait before the next attempt. Raises where that is too long."""
    first = FIRST_WAIT / 5 if isinstance(failure, BrokenReply) else FIRST_WAIT
    longest = LONGEST_RATE_LIMIT_BACKOFF if isinstance(failure, RateLimited) else LONGEST_BACKOFF
    backoff = min(first * 2.0 ** min(attempts - 1, 20), longest)
    least = first if failure.wait is None else failure.wait
    if least >= seconds_left:
        cause = "Retry-After" if failure.wait else "another attempt"
        raise RequestFailed(
            f"{failure} Waiting {round(least, 2):g} s for {cause} would pass the run's time limit."
        )
    if least > LONGEST_RETRY_AFTER:
        raise RequestFailed(f"{failure} It asks for a wait of {least:.0f} s. Try again then.")
    # The random part keeps many runs from all coming back at one moment.
    wait = backoff * random.uniform(1, 1.5) if failure.wait is None else least + backoff * random.random()
    return min(wait, (least + seconds_left) / 2)


def _billed(failures: Sequence[ModelError]) -> list[Reply]:
    return [part for failure in failures for part in billed_for(failure)]


def _add_usage(reply: Reply, broken: Reply) -> None:
    if (reply.cost is None) != (broken.cost is None):  # One sum would hide that a part has no price.
        reply.also_billed.append(broken)
        return
    reply.input_tokens += broken.input_tokens
    reply.output_tokens += broken.output_tokens
    reply.cached_tokens += broken.cached_tokens
    reply.cache_write_tokens += broken.cache_write_tokens
    if reply.cost is not None:
        reply.cost += broken.cost or 0


class WithFallbacks(Wrapper):
    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__(models[0])
        self.models = models

    @property
    def context_window(self) -> int | None:
        """The smallest, since any of them may be handed the history."""
        return min(
            filter(None, (getattr(model, "context_window", None) for model in self.models)), default=None
        )

    async def complete(self, request: Request) -> Reply:
        deadline = time.monotonic() + request.seconds_left
        failures: list[ModelError] = []
        for model in self.models:
            try:
                reply = await model.complete(request)
            except ModelError as failure:
                failures.append(failure)
                request = replace(request, seconds_left=deadline - time.monotonic())
            else:
                reply.notes += [
                    f"Fell back to {reply.model or 'the next model'}. {cause}" for cause in failures
                ]
                reply.also_billed += _billed(failures)
                return reply
        message = "\n".join(["The model and its fallbacks all failed:", *map(str, failures)])
        is_too_long = any(isinstance(cause, PromptTooLong) for cause in failures)
        last = _TooLongForOne(message) if is_too_long else RequestFailed(message)
        last.billed = _billed(failures)
        raise last


class _TooLongForOne(RequestFailed, PromptTooLong):
    """Every model failed, and a shorter prompt may help one of them."""
