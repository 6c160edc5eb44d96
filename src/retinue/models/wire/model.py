"""A model on a server: one request, and one sound reply or one failure."""

import re
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from pydantic_core import to_json

from retinue.config.schema.llm import LLM
from retinue.errors import ModelError
from retinue.models.base import Reply, Request
from retinue.models.failures import BrokenReply, Declined, MissingCall, RequestFailed
from retinue.models.names import Aliases
from retinue.models.presets import TEMPLATE_OPENS_REASONING
from retinue.models.visible import VisibleText
from retinue.models.wire.adaptation import Adapted
from retinue.models.wire.counts import cut_prompt_warning
from retinue.models.wire.draft import Draft
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.images import without_result_images
from retinue.models.wire.quirk_detection import BAD_IMAGE, NEEDS_RESPONSES, suggested_quirks
from retinue.models.wire.transport import Reader, exchange


@dataclass(frozen=True, slots=True)
class _Attempt:
    adapted: Adapted
    api: ModuleType
    body: dict[str, Any]


class WireModel:
    def __init__(self, llm: LLM) -> None:
        self.endpoint = Endpoint(llm)
        self.context_window = llm.context_window
        self._llm = llm
        self._always_streams = llm.stream and "stream" in llm.model_fields_set
        self._opens_reasoning = bool(re.search(TEMPLATE_OPENS_REASONING, self.endpoint.model.lower()))
        self._warns_of_temperature = llm.temperature is not None

    async def complete(self, request: Request) -> Reply:
        self._check(request)
        endpoint, notes = self.endpoint, []
        endpoint.detect_native_calls(request.messages)
        tried: list[tuple[str, Any]] = []
        at_first = endpoint.api, endpoint.quirks
        while True:
            attempt = self._attempt(request)
            try:
                reply = await self._ask(attempt)
                break
            except Declined as refusal:
                if setting := self._switch_api(refusal, attempt, tried) or self._adopt_quirk(
                    refusal, attempt, request, tried
                ):
                    notes.append(f"{endpoint.label} refused a request, and took it with `{setting}`.")
                    continue
                shorter = without_result_images(request.messages)
                if not BAD_IMAGE.search(refusal.said) or shorter == list(request.messages):
                    if tried:  # No guess helped, so none may change later requests.
                        endpoint.api, endpoint.quirks = at_first
                    raise
                request = replace(request, messages=shorter)
                notes.append(f"The images in tool results were left out. {refusal}")
        if warning := cut_prompt_warning(request, reply.input_tokens, endpoint.label):
            notes.append(warning)
        if self._warns_of_temperature and not endpoint.quirks.temperature:
            self._warns_of_temperature = False
            notes.append(f"{endpoint.label} takes no temperature, so llm.temperature has no effect on it.")
        reply.notes += notes
        return reply

    def _check(self, request: Request) -> None:
        endpoint, cap = self.endpoint, self.endpoint.quirks.max_tools
        if cap and len(request.tools) > cap:
            raise ModelError(
                f"Agent '{request.agent}' has {len(request.tools)} tools, handoffs included, and "
                f"{endpoint.label} takes {cap}. Give it fewer, or let it search a registry (discover: true)."
            )
        if endpoint.is_hosted and not endpoint.model:
            raise ModelError(f"{endpoint.address} needs the name of a model. Set llm.model.")
        if endpoint.is_hosted and not endpoint.key and not self._llm.headers:
            raise ModelError(f"{endpoint.label} needs a key. Set {endpoint.key_variable} or llm.api_key.")

    def _switch_api(self, refusal: Declined, refused: _Attempt, tried: list[tuple[str, Any]]) -> str | None:
        """Moves between OpenAI's two APIs, unless the user chose one. Returns the setting that it took."""
        was = refused.adapted.api
        if self._llm.api or ("api", was) in tried:
            return None
        if was == "chat" and NEEDS_RESPONSES.search(refusal.said):
            self.endpoint.api = "responses"
        elif was == "responses" and refusal.status in (404, 405, 501) and "model" not in refusal.said:
            self.endpoint.api = "chat"  # A proxy that has only the older route.
        else:
            return None
        tried.append(("api", self.endpoint.api))
        return f"llm.api: {self.endpoint.api}"

    def _adopt_quirk(
        self, refusal: Declined, refused: _Attempt, request: Request, tried: list[tuple[str, Any]]
    ) -> str | None:
        """Adopts the first quirk that fits the refusal and changes the request, and returns it as a setting.

        What the user set stands. `tried` keeps two quirks from undoing each other for ever.
        """
        endpoint, sent_with = self.endpoint, refused.adapted.quirks
        on_trial = endpoint.made_native_calls and sent_with.roles == "ordered"
        for quirk, value in suggested_quirks(refusal.said, tool_messages_on_trial=on_trial):
            if quirk in endpoint.written or (quirk, value) in tried or value == getattr(sent_with, quirk):
                continue
            before, endpoint.quirks = endpoint.quirks, endpoint.quirks.model_copy(update={quirk: value})
            if self._attempt(request).body != refused.body:
                tried += [(quirk, value), (quirk, getattr(sent_with, quirk))]
                shown = to_json(value).decode().replace('"', "")
                return f"llm.quirks.{quirk}: {shown}"
            endpoint.quirks = before
        return None

    def _attempt(self, request: Request) -> _Attempt:
        llm, endpoint, quirks = self._llm, self.endpoint, self.endpoint.quirks
        api = _api(endpoint.api)
        adapted = Adapted(request, endpoint)
        body: dict[str, Any] = {"model": endpoint.model} if endpoint.model else {}
        body |= api.body(adapted.request, adapted.history(), endpoint, adapted.aliases)
        if llm.temperature is not None and quirks.temperature:
            body["temperature"] = llm.temperature
        if self._always_streams or (llm.stream and request.on_text and quirks.streaming):
            body["stream"] = True
            if endpoint.api == "chat" and quirks.stream_usage:
                body["stream_options"] = {"include_usage": True}
        for name in quirks.omit:
            body.pop(name, None)
        extra = endpoint.thinking_fields(llm.thinking) | llm.extra_body | (request.extra or {})
        if endpoint.api == "responses" and not llm.api:
            extra = api.from_chat_fields(extra)
        for key, value in extra.items():  # These two hold the output schema beside the user's own settings.
            is_shared = key in ("output_config", "text") and isinstance(value, dict)
            body[key] = body.get(key, {}) | value if is_shared else value
        return _Attempt(adapted, api, body)

    async def _ask(self, attempt: _Attempt) -> Reply:
        adapted = attempt.adapted
        request = adapted.request
        if request.output_schema is not adapted.answer_schema:
            request = replace(request, output_schema=adapted.answer_schema)
        draft = Draft(request, self._visible(request))
        draft.reply.model = self.endpoint.model
        try:
            reply = await self._receive(attempt, draft)
        except ModelError as failure:
            if draft.visible:
                draft.visible.abandon()
            raise self._with_details(failure, draft.reply) from None
        adapted.restore(reply)
        if draft.calls and self.endpoint.template_lacks_tools:
            for call in reply.calls:  # Marks it as the server's own, for `detect_native_calls`.
                call.vendor = call.vendor or {adapted.origin: {}}
        self._opens_reasoning = draft.only_closes_reasoning
        return reply

    def _visible(self, request: Request) -> VisibleText | None:
        if request.on_text is None:
            return None
        names = [tool.name for tool in request.tools if request.output_schema]
        return VisibleText(
            request.on_text,
            calls=bool(request.tools),
            in_reasoning=self._opens_reasoning,
            json_unless_calling={*names, *map(Aliases(request.tools).sent, names)},
        )

    async def _receive(self, attempt: _Attempt, draft: Draft) -> Reply:
        reader: Reader = attempt.api.Reader(draft)
        try:
            await exchange(self.endpoint, attempt.body, reader)
            reply = draft.finish(attempt.adapted.aliases, attempt.adapted.origin)
        except (AttributeError, TypeError, LookupError) as error:  # JSON, but of another shape.
            raise BrokenReply(
                f"it is not in the form of this API ({type(error).__name__}: {error})"
            ) from None
        if attempt.adapted.lacks_forced_call(reply):
            raise MissingCall("it does not make the call that is required")
        return reply

    def _with_details(self, failure: ModelError, spent: Reply) -> ModelError:
        """Adds to a failure whose reply it was, and what that reply was billed for."""
        if isinstance(failure, BrokenReply):
            cause = self.endpoint.redact(str(failure)).rstrip(".")
            failure = type(failure)(f"The reply of {self.endpoint.label} cannot be used: {cause}.")
        if isinstance(failure, RequestFailed):
            failure.args = (self.endpoint.redact(str(failure)),)
            failure.billed = [spent, *spent.also_billed]
        return failure


@cache
def _api(name: str) -> ModuleType:
    return import_module(f"retinue.models.wire.apis.{name}")
