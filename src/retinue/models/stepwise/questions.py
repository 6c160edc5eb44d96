"""The short questions that make up one reply, put in the strictest way that the server allows."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from retinue.errors import ModelError
from retinue.models.base import Message, Reply, Request, ToolSpec
from retinue.models.failures import BadCall
from retinue.models.stepwise import grammar
from retinue.models.stepwise.transcript import NONE
from retinue.models.wire import WireModel
from retinue.models.wire.llama_cpp import continue_text

MAX_LINE_TOKENS = 96
MAX_TEXT_TOKENS = 1024
"""For arguments and replies, unless `llm.max_tokens` says otherwise."""
TOKENS_COMPARED = 40
_NEVER = 1e-5


class Questions(ABC):
    """Each method takes a prompt that ends within a line, and has the model write the rest of that line."""

    def __init__(self, wire: WireModel, request: Request, temperature: float) -> None:
        self.request = request
        self.replies: list[Reply] = []
        self._wire, self._temperature = wire, temperature
        self._llm = wire.endpoint.llm

    @abstractmethod
    async def move(self, prompt: str, names: Sequence[str]) -> str:
        """The name of the function to call."""

    @abstractmethod
    async def verdict(self, prompt: str, verdicts: Sequence[str]) -> list[str]:
        """A few words of reason, and then one of the verdicts."""

    @abstractmethod
    async def subset(self, prompt: str, options: Sequence[str]) -> list[str]: ...

    @abstractmethod
    async def line(self, prompt: str) -> str: ...

    @abstractmethod
    async def text(self, prompt: str, *, brief: bool) -> Reply:
        """The rest of a string, which holds words for the user. A brief one has two sentences at most."""

    @abstractmethod
    async def arguments(self, prompt: str, tool: ToolSpec) -> dict[str, Any]: ...

    @abstractmethod
    async def log_chances(self, prompt: str, words: Sequence[str]) -> list[float]:
        """How likely each word is to come next."""

    async def is_likelier(self, prompt: str, word: str, other: str) -> bool:
        """Whether `word` is likelier than `other` to come next."""
        ours, theirs = await self.log_chances(prompt, [word, other])
        return ours > theirs

    async def chat(self, messages: list[Message], **changes: Any) -> Reply:
        """An ordinary request, with no tools."""
        self.replies.append(
            await self._wire.complete(
                replace(self.request, messages=messages, tools=(), tool_choice=None, **changes)
            )
        )
        return self.replies[-1]

    def billed(self, reply: Reply) -> Reply:
        """The reply, with the tokens of every request that went into it."""
        return replace(
            reply,
            model=reply.model or self._wire.endpoint.model,
            input_tokens=sum(part.input_tokens for part in self.replies),
            output_tokens=sum(part.output_tokens for part in self.replies),
            cached_tokens=sum(part.cached_tokens for part in self.replies),
        )


class UnderGrammar(Questions):
    """For llama.cpp, which continues plain text under a grammar and gives the odds of the next token."""

    async def move(self, prompt: str, names: Sequence[str]) -> str:
        if (name := await self._line(prompt, grammar.name_grammar(names), "(")) not in names:
            raise BadCall(f"{self._wire.endpoint.label} was not held to its grammar: it wrote {name!r}.")
        return name

    async def verdict(self, prompt: str, verdicts: Sequence[str]) -> list[str]:
        reason, _, verdict = (await self._line(prompt, grammar.verdict_grammar(verdicts))).rpartition(" -> ")
        return [reason, verdict if verdict in verdicts else verdicts[-1]]

    async def subset(self, prompt: str, options: Sequence[str]) -> list[str]:
        named = (await self._line(prompt, grammar.subset_grammar(options, NONE))).split(", ")
        return [name for name in dict.fromkeys(named) if name in options]

    async def line(self, prompt: str) -> str:
        return await self._line(prompt, grammar.LINE)

    async def text(self, prompt: str, *, brief: bool) -> Reply:
        reply = await self._freely(prompt, grammar.BRIEF_TEXT if brief else grammar.TEXT)
        return Reply(grammar.read_text(reply.text).strip(), truncated=reply.truncated)

    async def arguments(self, prompt: str, tool: ToolSpec) -> dict[str, Any]:
        start, rules = grammar.arguments_grammar(tool.parameters)
        reply = await self._freely(prompt + start, rules)
        if reply.truncated:
            raise _cut_short(tool)
        try:
            return grammar.read_arguments(start + reply.text)
        except ValueError as error:
            raise BadCall(f"The model's call of {tool.name} cannot be read: {error}.") from None

    async def log_chances(self, prompt: str, words: Sequence[str]) -> list[float]:
        reply = await self._continue(prompt, n_predict=1, temperature=0, n_probs=TOKENS_COMPARED)
        likeliest = reply.logprobs[0]["top_logprobs"] if reply.logprobs else ()
        starts = [(entry["token"].strip().lower(), math.exp(entry["logprob"])) for entry in likeliest]
        sums = (sum(p for start, p in starts if start and word.lower().startswith(start)) for word in words)
        return [math.log(max(chance, _NEVER)) for chance in sums]

    async def _line(self, prompt: str, rules: str, end: str = "\n") -> str:
        reply = await self._continue(
            prompt, grammar=rules, stop=[end], n_predict=MAX_LINE_TOKENS, temperature=0
        )
        return reply.text.strip()

    async def _freely(self, prompt: str, rules: str) -> Reply:
        most = self._llm.max_tokens or MAX_TEXT_TOKENS
        return await self._continue(
            prompt, grammar=rules, stop=["\n"], n_predict=most, temperature=self._temperature
        )

    async def _continue(self, prompt: str, **settings: Any) -> Reply:
        self.replies.append(await continue_text(self._wire.endpoint, prompt, settings))
        return self.replies[-1]


class UnderSchema(Questions):
    """For any server that holds a chat reply to a JSON Schema, as Ollama, LM Studio and vLLM do."""

    async def log_chances(self, prompt: str, words: Sequence[str]) -> list[float]:
        """With no odds to read, the model's choice counts as certain."""
        chosen = (await self._fill(prompt, next_word={"enum": list(words)}))["next_word"]
        return [0.0 if word == chosen else math.log(_NEVER) for word in words]

    async def move(self, prompt: str, names: Sequence[str]) -> str:
        return str((await self._fill(prompt, function={"enum": list(names)}))["function"])

    async def verdict(self, prompt: str, verdicts: Sequence[str]) -> list[str]:
        filled = await self._fill(prompt, reason=_SHORT_TEXT, verdict={"enum": list(verdicts)})
        return [" ".join(str(filled["reason"]).split()), filled["verdict"]]

    async def subset(self, prompt: str, options: Sequence[str]) -> list[str]:
        several = {"type": "array", "items": {"enum": [NONE, *options]}, "maxItems": len(options)}
        named = (await self._fill(prompt, changes=several))["changes"]
        return [name for name in options if name in named]

    async def line(self, prompt: str) -> str:
        return " ".join(str((await self._fill(prompt, text=_SHORT_TEXT))["text"]).split())

    async def text(self, prompt: str, *, brief: bool) -> Reply:
        return Reply(str((await self._fill(prompt, reply={"type": "string"}))["reply"]).strip())

    async def arguments(self, prompt: str, tool: ToolSpec) -> dict[str, Any]:
        schema = {"type": "object", "additionalProperties": False} | tool.parameters
        return await self._ask(prompt, f"the arguments of {tool.name}", schema, self._temperature)

    async def _fill(self, prompt: str, **fields: dict[str, Any]) -> dict[str, Any]:
        schema = {
            "type": "object",
            "properties": fields,
            "required": [*fields],
            "additionalProperties": False,
        }
        filled = await self._ask(prompt, " and ".join(fields), schema, 0)
        if any(
            key not in filled or filled[key] not in field.get("enum", [filled[key]])
            for key, field in fields.items()
        ):
            raise self._unconstrained()
        return filled

    async def _ask(
        self, prompt: str, wanted: str, schema: dict[str, Any], temperature: float
    ) -> dict[str, Any]:
        question = f"{prompt} ...\n\nComplete only the last line. Answer in JSON, with {wanted}."
        constraint = {"type": "json_schema", "json_schema": {"name": "line", "schema": schema}}
        extra = {
            "response_format": constraint,
            "temperature": temperature,
        } | self._wire.endpoint.thinking_fields(False)
        reply = await self.chat(
            [{"role": "user", "content": question}], on_text=None, output_schema=None, extra=extra
        )
        if reply.truncated:
            raise ModelError("The token limit cut the model's step short. Raise llm.max_tokens.")
        try:
            return dict(json.loads(reply.text, strict=False))
        except (ValueError, TypeError):
            raise self._unconstrained() from None

    def _unconstrained(self) -> ModelError:
        return ModelError(
            f"{self._wire.endpoint.label} does not hold its replies to a JSON Schema, which "
            "tool_calling: stepwise needs. Set llm.tool_calling to text."
        )


_SHORT_TEXT = {"type": "string", "maxLength": 100}


class PromptCache(Protocol):
    """Keeps the model's state after a long fixed prompt, with a note, from one process to the next."""

    async def load(self, prompt: str) -> Any: ...

    async def save(self, prompt: str, note: Any) -> None: ...


def _cut_short(tool: ToolSpec) -> ModelError:
    return ModelError(f"The token limit cut the model's call of {tool.name} short. Raise llm.max_tokens.")
