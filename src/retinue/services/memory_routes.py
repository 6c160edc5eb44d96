"""The memory service over HTTP. A token opens one memory: that of the agent it was issued to."""

from collections.abc import Mapping
from typing import TypeVar

from aiohttp import web
from pydantic import TypeAdapter, ValidationError

from retinue.auth.verifier import TokenRejected, Verifier
from retinue.errors import InputError
from retinue.memory.ledger import Exchange, Ledger, Owner, Summary
from retinue.services.web import reply
from retinue.tools.arguments import validation_faults

MAX_TURN_BYTES = 64_000_000
PAGE_OF_TURNS = 100

Body = TypeVar("Body")


def memory_routes(
    ledger: Ledger, verifier: Verifier, client_ids: Mapping[str, str], prefix: str
) -> list[web.RouteDef]:
    turn_shape, summary_shape = TypeAdapter(Exchange), TypeAdapter(Summary)

    async def owner_of(request: web.Request) -> Owner:
        caller = await verifier.verify(request.headers.get("Authorization"))
        client = caller.claims.get("client_id", caller.name)
        agent = request.query.get("agent", client)
        if caller.delegators or client_ids.get(agent) != client:
            raise TokenRejected("A memory opens only to its own agent's own token.", "insufficient_scope")
        return Owner(agent, request.query.get("partition", ""))

    async def recall(request: web.Request) -> web.Response:
        return reply(await ledger.recall(await owner_of(request)))

    async def originals(request: web.Request) -> web.Response:
        owner, after = await owner_of(request), request.query.get("after", "0")
        if not after.isdecimal() or len(after) > 12:
            raise InputError("`after` is how many turns to skip, such as 100.")
        return reply(await ledger.originals(owner, int(after), PAGE_OF_TURNS))

    async def remember(request: web.Request) -> web.Response:
        await ledger.remember(await owner_of(request), await _body(request, turn_shape))
        return reply({"success": True})

    async def summarise(request: web.Request) -> web.Response:
        await ledger.summarise(await owner_of(request), await _body(request, summary_shape))
        return reply({"success": True})

    return [
        web.get(f"{prefix}/memory", recall),
        web.get(f"{prefix}/memory/turns", originals),
        web.post(f"{prefix}/memory/turns", remember),
        web.put(f"{prefix}/memory/summary", summarise),
    ]


async def _body(request: web.Request, shape: TypeAdapter[Body]) -> Body:
    try:
        return shape.validate_json(await request.clone(client_max_size=MAX_TURN_BYTES).read())
    except ValidationError as error:
        raise InputError(f"The body does not fit: {validation_faults(error)}.") from None
