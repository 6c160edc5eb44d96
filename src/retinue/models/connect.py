"""From an `llm` section to a model that can be asked."""

from retinue.config.schema.llm import LLM
from retinue.models.base import Model
from retinue.models.prices import ListPrice, OwnPrice
from retinue.models.retries import Retrying, WithFallbacks
from retinue.models.wire import WireModel
from retinue.models.wire.toolmode import AutoToolCalling


def open_model(llm: LLM, *, needs_price: bool = False) -> Model:
    """Nothing is contacted or loaded until the first request. Keep it: it learns about its server.

    With `needs_price`, a model behind an unknown address is priced by its name.
    """
    models = [_open_one(choice, needs_price) for choice in with_fallbacks(llm)]
    return WithFallbacks(models) if llm.fallbacks else models[0]


def with_fallbacks(llm: LLM) -> list[LLM]:
    """The whole settings of a model and of each fallback, in the order in which they are tried."""
    choices = [llm]
    for fallback in llm.fallbacks:
        choices += with_fallbacks(fallback.in_place_of(llm))
    return choices


def _open_one(llm: LLM, needs_price: bool) -> Model:
    if llm.is_embedded:
        from retinue.models.embedded import open_embedded

        model = Retrying(open_embedded(llm), llm.retries)
        return OwnPrice(model, llm.price) if llm.price else model
    wire = WireModel(llm)
    # Whoever lowers `retries` or names a fallback wants a quick failure.
    is_patient = llm.retries >= LLM().retries and not llm.fallbacks
    model = Retrying(_with_tool_calling(wire, llm), llm.retries, waits_out_rate_limits=is_patient)
    if llm.price:
        return OwnPrice(model, llm.price)
    if llm.model and (wire.endpoint.is_hosted or needs_price):
        return ListPrice(model, llm.model, wire.endpoint.preset.price_list)
    return model


def _with_tool_calling(wire: WireModel, llm: LLM) -> Model:
    if llm.tool_calling == "auto":
        return AutoToolCalling(wire)
    if llm.tool_calling == "native":
        return wire
    from retinue.models.prompted import with_prompted_tools

    return with_prompted_tools(wire, llm.tool_calling)
