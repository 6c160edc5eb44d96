"""Puts a cost on each reply, from the user's own price or from the list in genai-prices."""

import asyncio
import threading
from abc import ABC, abstractmethod
from functools import cache
from typing import TYPE_CHECKING

from retinue.config.schema.llm import Price
from retinue.models.base import Model, Reply, Request
from retinue.models.failures import RequestFailed
from retinue.models.wrapper import Wrapper

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_looking_up = threading.Lock()


class _Priced(Wrapper, ABC):
    """Prices all that a request was billed for, whether or not it gave a usable reply."""

    async def complete(self, request: Request) -> Reply:
        try:
            reply = await self.model.complete(request)
        except RequestFailed as failure:
            for part in failure.billed:
                part.cost = await self._cost(part)
            raise
        for part in (reply, *reply.also_billed):
            part.cost = await self._cost(part)
        return reply

    @abstractmethod
    async def _cost(self, reply: Reply) -> float | None: ...


class Free(_Priced):
    async def _cost(self, reply: Reply) -> float | None:
        reply.is_free = True
        return reply.cost


class OwnPrice(_Priced):
    def __init__(self, model: Model, price: Price) -> None:
        super().__init__(model)
        self._price = price

    async def _cost(self, reply: Reply) -> float | None:
        price = self._price
        if not (reply.input_tokens or reply.output_tokens) and (price.input or price.output):
            return reply.cost  # The server gave no counts, which does not make the reply free.
        cached = min(reply.cached_tokens, reply.input_tokens)
        stored = min(reply.cache_write_tokens, reply.input_tokens - cached)
        return (
            (reply.input_tokens - cached - stored) * price.input
            + cached * (price.input if price.cached_input is None else price.cached_input)
            + stored * (price.input if price.cache_write is None else price.cache_write)
            + reply.output_tokens * price.output
        ) / 1e6


class ListPrice(_Priced):
    def __init__(self, model: Model, name: str, vendor: str | None) -> None:
        super().__init__(model)
        self._name = name
        self._vendor = vendor
        self._listings: dict[str, PriceCalculation | None] = {}

    @property
    def context_window(self) -> int | None:
        listing = self._listings.get(self._name)
        return super().context_window or (listing.model.context_window if listing else None)

    async def prepare(self) -> None:
        await self._listing(self._name)

    async def _listing(self, name: str) -> "PriceCalculation | None":
        if name not in self._listings:  # The list takes most of a second to load.
            self._listings[name] = await asyncio.to_thread(_look_up, name, self._vendor)
        return self._listings[name]

    async def _cost(self, reply: Reply) -> float | None:
        named = await self._listing(self._name)
        if reply.cost is not None or not (reply.input_tokens or reply.output_tokens):
            return reply.cost
        # The server's name for the model comes first: the user's may be a deployment or an alias.
        listing = await self._listing(reply.model or self._name) or named
        return _listed_cost(reply, listing) if listing else None


def _look_up(name: str, vendor: str | None) -> "PriceCalculation | None":
    with _looking_up:  # A thousand runs that start together make one search.
        return _search(name.removeprefix("models/"), vendor)


@cache
def _search(name: str, vendor: str | None) -> "PriceCalculation | None":
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(), name, provider_id=vendor)
    except LookupError:
        return None


def _listed_cost(reply: Reply, listing: "PriceCalculation") -> float | None:
    from genai_prices import Usage

    units = {name: count for name, count in reply.billing.items() if isinstance(count, int)}
    # The list has a variant for each dearer or cheaper tier, and warns of a name that it lacks.
    variants = [variant.when for variant in listing.model.price_variants or ()]
    tier = {name: value for name, value in reply.billing.items() if {name: value} in variants}
    try:
        usage = Usage(
            input_tokens=max(reply.input_tokens, reply.cached_tokens + reply.cache_write_tokens),
            output_tokens=reply.output_tokens,
            cache_read_tokens=reply.cached_tokens,
            cache_write_tokens=reply.cache_write_tokens,
            **units,
        )
        return float(listing.model.calc_price(usage, listing.provider, price_context=tier).total_price)
    except ValueError:  # The counts contradict each other.
        return None
