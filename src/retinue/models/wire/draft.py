"""A reply while it arrives, and the one place that decides whether it is sound. Every API fills one in."""

import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from retinue.models.base import Call, Reply, Request
from retinue.models.failures import BadCall, BrokenReply, RequestFailed
from retinue.models.names import Aliases
from retinue.models.textcalls import read_arguments, split_calls, without_reasoning
from retinue.models.visible import VisibleText

MAX_CALLS = 256

_REFUSED = "The model refused the request. Its answer is its reason."
_OUT_OF_TOKENS = "length|max.(output.)?tokens"
_FINISH_KINDS = {
    "failed": r"malformed|error|failed|abort|cancel|time.?out|insufficient|unexpected|too_many"
    r"|missing|^other$",
    "filtered": r"filter|refus|safety|recitation|prohibit|block|spii|sensitive|guardrail|moderat|censor"
    r"|^language$|escalation|armor|^pup_",
    "cut": rf"{_OUT_OF_TOKENS}|context|incomplete|limit|pause_turn|continuation",
    "whole": r"^(stop|end|eos|eot|complete|finish|normal|success|tool.(call|use)|function.call|null$|none$)",
}
"""What finish reasons mean. The first match counts, as in Gemini's `function_call_filter: MALFORMED…`."""


@dataclass(slots=True)
class DraftCall:
    name: str = ""
    id: str = ""
    arguments: list[str] = field(default_factory=list)
    """Pieces of JSON."""
    vendor: dict[str, Any] = field(default_factory=dict)


class Draft:
    def __init__(self, request: Request, visible: VisibleText | None) -> None:
        self.request = request
        self.visible = visible
        self.reply = Reply()
        """Takes the counts and the like at once. Text and calls join it only when they prove sound."""
        self.text: list[str] = []
        self.calls: list[DraftCall] = []
        self.vendor: dict[str, Any] = {}
        self.finish_reason = ""
        """Why the model stopped. Empty until the server says that it has."""
        self.only_closes_reasoning = False
        self._half_character = ""

    def write(self, text: str) -> None:
        text = self._half_character + text
        self._half_character = text[-1:] if "\ud800" <= text[-1:] <= "\udbff" else ""
        text = _join_surrogates(text.removesuffix(self._half_character))
        self.text.append(text)
        if self.visible:
            self.visible.feed(text)

    def reasons_apart(self) -> None:
        if self.visible:
            self.visible.reasoning_is_apart()

    def end(self, reason: str) -> None:
        """A later, plainer reason does not undo one that reported trouble."""
        if not is_trouble(self.finish_reason):
            self.finish_reason = reason.lower()[:100]

    def write_refusal(self, text: str) -> None:
        """The model's reason for not answering is its answer, but must not pass for an ordinary one."""
        self.write(text)
        if _REFUSED not in self.reply.notes:
            self.reply.notes.append(_REFUSED)

    def finish(self, aliases: Aliases, origin: str) -> Reply:
        self._check_finish_reason()
        request, reply, written = self.request, self.reply, "".join(self.text)
        reply.text = without_reasoning(written)
        self.only_closes_reasoning = reply.text != written and not written.lstrip().startswith(("<", "["))
        reply.truncated = _finish_kind(self.finish_reason) == "cut"
        if reply.text and request.tools and request.tool_choice != "none":
            tools = [
                *request.tools,
                *(replace(tool, name=aliases.sent(tool.name)) for tool in aliases.renamed),
            ]
            reply.text, reply.calls = split_calls(reply.text, tools)
        if self.calls:  # A server that parsed the calls may have left their markup in the text as well.
            reply.calls = [_to_call(call, origin) for call in self.calls]
        for call in reply.calls:
            call.name = aliases.real(call.name)
        self._check_calls()
        self._check_answer(written)
        reply.vendor = {origin: self.vendor} if self.vendor else None
        if self.visible:
            self.visible.finish(reply.text)
        return reply

    def _check_finish_reason(self) -> None:
        if not self.finish_reason:
            raise BrokenReply("it stops before its end")
        meaning = _finish_kind(self.finish_reason)
        if meaning == "failed":
            raise BrokenReply(f"it ends with {self.finish_reason!r}")
        if meaning == "filtered":
            raise RequestFailed(
                f"The server withheld the model's reply ({self.finish_reason!r}). Reword the request."
            )
        if meaning != "whole" and not re.fullmatch(_OUT_OF_TOKENS, self.finish_reason):
            self.reply.notes.append(
                f"The model's reply ends with {self.finish_reason!r}, so it may not be whole."
            )

    def _check_calls(self) -> None:
        reply = self.reply
        if reply.calls and reply.truncated:
            raise BadCall("the token limit cut a call short; raise llm.max_tokens")
        if len(reply.calls) > MAX_CALLS:
            raise BadCall(f"it makes more than {MAX_CALLS} calls")
        if self.finish_reason in ("tool_calls", "tool_use") and not reply.calls and not reply.text.strip():
            raise BadCall("it announces a call and holds none")
        try:
            from_json(to_json([call.arguments for call in reply.calls]), allow_inf_nan=False)
        except ValueError:
            raise BadCall("a call's arguments are nested too deeply, or hold what JSON cannot") from None

    def _check_answer(self, written: str) -> None:
        reply = self.reply
        if reply.truncated and self.request.output_schema:
            raise BrokenReply("the token limit cut the structured output short; raise llm.max_tokens")
        if reply.text or reply.calls or reply.logprobs:
            return
        if reply.truncated:
            raise BrokenReply("the token limit came before any answer; raise llm.max_tokens")
        if written:
            raise BrokenReply("it holds reasoning and no answer")


def is_trouble(finish_reason: str) -> bool:
    return _finish_kind(finish_reason.lower()) not in ("whole", None)


@lru_cache(maxsize=64)
def _finish_kind(finish_reason: str) -> str | None:
    return next(
        (meaning for meaning, pattern in _FINISH_KINDS.items() if re.search(pattern, finish_reason)), None
    )


def _join_surrogates(text: str) -> str:
    """Joins the halves of characters that a server sent as two escapes in two pieces."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def as_json(arguments: Any) -> str:
    """Arguments as a string, whether the server sent one, an object or null."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else to_json(arguments).decode()


def _to_call(call: DraftCall, origin: str) -> Call:
    if not call.name:
        raise BadCall("a call names no tool")
    vendor = {origin: call.vendor} if call.vendor else None
    return Call(call.name.strip(), read_arguments(_join_surrogates("".join(call.arguments))), call.id, vendor)
