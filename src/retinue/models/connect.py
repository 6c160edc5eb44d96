"""From an `llm` section to a model that can be asked."""

from retinue.config.entry_points import MODEL_PROVIDERS
from retinue.config.schema.llm import LLM
from retinue.errors import InputError
from retinue.models.base import Model
from retinue.models.given import WithSettings
from retinue.models.prices import Free, ListPrice, OwnPrice
from retinue.models.retries import Retrying, WithFallbacks
from retinue.models.wire import WireModel
from retinue.models.wire.toolmode import AutoToolCalling


def open_model(llm: LLM, *, needs_price: bool = False, given: Model | None = None) -> Model:
    """Nothing is contacted or loaded until the first request. Keep it: it learns about its server.

    With `needs_price`, a model behind an unknown address is priced by its name. `given` is a model
    that the program made, which stands wherever the settings name none.
    """
    models = [_open_one(choice, needs_price, given) for choice in with_fallbacks(llm)]
    return WithFallbacks(models) if llm.fallbacks else models[0]


def with_fallbacks(llm: LLM) -> list[LLM]:
    """The whole settings of a model and of each fallback, in the order in which they are tried."""
    choices = [llm]
    for fallback in llm.fallbacks:
        choices += with_fallbacks(fallback.in_place_of(llm))
    return choices


def _open_one(llm: LLM, needs_price: bool, given: Model | None) -> Model:
    wire = _from_provider(llm) if given is None or llm.names_a_model else WithSettings(given, llm)
    if llm.is_embedded or not isinstance(wire, WireModel):
        model = Retrying(wire if llm.is_embedded else _with_tool_calling(wire, llm), llm.retries)
        if llm.price:
            return OwnPrice(model, llm.price)
        return Free(model) if llm.is_embedded and not isinstance(wire, WithSettings) else model
    # Whoever lowers `retries` or names a fallback wants a quick failure.
    is_patient = llm.retries >= LLM().retries and not llm.fallbacks
    model = Retrying(_with_tool_calling(wire, llm), llm.retries, waits_out_rate_limits=is_patient)
    if llm.price:
        return OwnPrice(model, llm.price)
    if llm.model and (wire.endpoint.is_hosted or needs_price):
        return ListPrice(model, llm.model, wire.endpoint.preset.price_list)
    return model


def _from_provider(llm: LLM) -> Model:
    provider = llm.provider or ("embedded" if llm.is_embedded else "http")
    model: Model = MODEL_PROVIDERS.make(provider, llm, llm.options)
    if not hasattr(model, "complete"):
        raise InputError(f"The model provider '{provider}' returned no model: it has no method `complete`.")
    return model


def _with_tool_calling(wire: Model, llm: LLM) -> Model:
    if llm.tool_calling == "auto":
        return AutoToolCalling(wire, _stepwise) if isinstance(wire, WireModel) else wire
    if llm.tool_calling == "native":
        return wire
    if llm.tool_calling == "stepwise":
        if not isinstance(wire, WireModel):
            raise InputError(f"tool_calling: stepwise needs a server, not the provider '{llm.provider}'.")
        return _stepwise(wire)
    from retinue.models.prompted import with_prompted_tools

    return with_prompted_tools(wire, llm.tool_calling)


def _stepwise(wire: WireModel) -> Model:
    from retinue.models.stepwise import Stepwise

    return Stepwise(wire, temperature=wire.endpoint.llm.temperature or 0)
