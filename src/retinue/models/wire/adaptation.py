"""Fits a request to what one endpoint takes, whatever its API, and undoes that in the reply."""

import hashlib
from dataclasses import replace

from pydantic_core import from_json, to_json

from retinue.models.base import Message, Reply, Request, ToolSpec
from retinue.models.history import portable
from retinue.models.names import Aliases
from retinue.models.schemas import Parameters, adapt_output, adapt_parameters
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.images import with_image_types

_PROMPT_DIGEST = "prompt_digest"


class Adapted:
    """One attempt at a request. It keeps its quirks, since the endpoint's may change meanwhile."""

    def __init__(self, request: Request, endpoint: Endpoint) -> None:
        self.api, self.quirks, self.origin = endpoint.api, endpoint.quirks, endpoint.origin
        self.aliases = Aliases(request.tools)
        self.answer_schema = request.output_schema
        """What the answer must fit, whether or not the server is told."""
        self._label = endpoint.label
        self._aliased: dict[str, Parameters] = {}
        """By tool, the parameters in which some argument has another name."""
        self._digest = ""
        self._left_out: set[str] = set()
        self._forced: str | None = None
        """The forced choice that the server would refuse, and that the prompt asks for instead."""
        self.request = request
        self._adapt_tools()
        self._adapt_output()
        self._adapt_forced_call()
        self._adapt_images()

    def history(self) -> list[Message]:
        """The messages to send, before the API gives them its own form."""
        messages = self.request.messages
        if self._aliased:
            messages = [self._with_argument_aliases(message) for message in messages]
        history = portable(messages, self.aliases, self.quirks, self.origin)
        if self.quirks.reasoning_content == "same_prompt":
            self._drop_stale_reasoning(history)
        else:
            for message in history:
                if _PROMPT_DIGEST in message.get("vendor", ()):
                    _take_digest(message)
        return history

    def lacks_forced_call(self, reply: Reply) -> bool:
        return bool(self._forced) and not any(self._forced in ("required", call.name) for call in reply.calls)

    def restore(self, reply: Reply) -> None:
        """Gives arguments their real names, and records what the reply's reasoning is bound to."""
        for call in reply.calls:
            if parameters := self._aliased.get(call.name):
                call.arguments = parameters.real(call.arguments)
        if reply.vendor and self._digest:
            reply.vendor[self.origin][_PROMPT_DIGEST] = self._digest
        if self._left_out:
            reply.notes.append(
                f"An image was left out: {self._label} takes no {' or '.join(sorted(self._left_out))}."
            )

    def _adapt_tools(self) -> None:
        if self.quirks.max_description or self.quirks.schemas != "any":
            self.request = replace(self.request, tools=[self._tool(tool) for tool in self.request.tools])

    def _adapt_images(self) -> None:
        if self.quirks.images and self.quirks.image_types:
            messages, self._left_out = with_image_types(self.request.messages, self.quirks.image_types)
            self.request = replace(self.request, messages=messages)

    def _tool(self, tool: ToolSpec) -> ToolSpec:
        if (longest := self.quirks.max_description) and len(tool.description) > longest:
            tool = replace(tool, description=tool.description[:longest])
        if self.quirks.schemas == "any":
            return tool
        parameters = adapt_parameters(tool.name, tool.parameters, self.quirks.schemas)
        if parameters.has_aliases:
            self._aliased[tool.name] = parameters
        return replace(tool, parameters=parameters.schema)

    def _adapt_output(self) -> None:
        request, quirks = self.request, self.quirks
        if not request.output_schema:
            return
        # Most servers enforce a schema on the whole reply, which would leave no way to call a tool.
        allowed = {"always": True, "without_tools": not request.tools, "never": False}[quirks.response_format]
        schema = adapt_output(request.output_schema, quirks.schemas) if allowed else None
        self.request = replace(request, output_schema=schema)

    def _adapt_forced_call(self) -> None:
        request, choice = self.request, self.request.tool_choice
        if self.quirks.forced_calls or not request.tools or choice is None or choice in ("auto", "none"):
            return
        self._forced = choice
        wanted = "one of your tools" if choice == "required" else f"the tool {self.aliases.sent(choice)}"
        messages = [*request.messages, {"role": "user", "content": f"Reply by calling {wanted}."}]
        self.request = replace(request, messages=messages, tool_choice=None, output_schema=None)

    def _with_argument_aliases(self, message: Message) -> Message:
        if not message.get("tool_calls"):
            return message
        return message | {"tool_calls": [self._aliased_call(call) for call in message["tool_calls"]]}

    def _aliased_call(self, call: Message) -> Message:
        function = call["function"]
        try:
            arguments = self._aliased[function["name"]].sent(from_json(function["arguments"]))
        except (KeyError, ValueError, TypeError):  # Another tool's, or not JSON, which `portable` mends.
            return call
        return call | {"function": function | {"arguments": to_json(arguments).decode()}}

    def _drop_stale_reasoning(self, history: list[Message]) -> None:
        """Leaves out reasoning whose instructions, tools or earlier messages have since changed."""
        tools = [(tool.name, tool.description, tool.parameters) for tool in self.request.tools]
        system = [message["content"] for message in history if message["role"] == "system"]
        prompt = hashlib.blake2b(ascii((tools, system)).encode(), digest_size=12)
        last_role = ""
        for message in history:
            # Two assistant messages in a row are sent as one, which moves the second one's reasoning.
            if "vendor" in message and (
                _take_digest(message) != prompt.hexdigest() or last_role == "assistant"
            ):
                del message["vendor"]
            prompt.update(ascii(_signed_fields(message)).encode())
            last_role = message["role"]
        self._digest = prompt.hexdigest()


def _take_digest(message: Message) -> str | None:
    vendor = message["vendor"] = dict(message["vendor"])  # The stored one must stay whole.
    digest: str | None = vendor.pop(_PROMPT_DIGEST, None)
    return digest


def _signed_fields(message: Message) -> tuple[object, ...]:
    return message["role"], message["content"], message.get("tool_calls"), "vendor" in message
