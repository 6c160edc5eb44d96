"""Reads a server's own count of prompt tokens for signs of what it left out without saying so."""

import re

from pydantic_core import to_json

from retinue.models.base import Request
from retinue.models.history import text_of

CHARACTERS_PER_TOKEN = 4
TOKENS_PER_IDEOGRAPH = 0.7
"""Also for kana and Hangul. The best tokenizers come to about this; older ones take more."""
TOKENS_AROUND_A_MESSAGE = 3
SHORTEST_CUT_PROMPT = 2000
"""In tokens. No server's window is smaller, and below it the estimate is too rough."""

_IDEOGRAPH = re.compile("[\u3000-\u9fff\uac00-\ud7af\uff00-\uffef]")
_WORD = re.compile(r"[^\W_]+")
_WORD_OR_PUNCTUATION = re.compile(r"[^\W_]+|[^\w\s]+")


def cut_prompt_warning(request: Request, counted: int, label: str) -> str | None:
    texts = _texts(request)
    if sum(map(len, texts)) < SHORTEST_CUT_PROMPT:  # No character counts as more than a token.
        return None
    estimate = int(sum(map(_estimated_tokens, texts)))
    if estimate < SHORTEST_CUT_PROMPT or not 0 < counted < estimate * 0.55:
        return None
    return (
        f"{label} counted {counted} tokens in a prompt of about {estimate}, so it has probably truncated it. "
        "Widen the context window on the server (Ollama: OLLAMA_CONTEXT_LENGTH), "
        "or set llm.context_window to its size."
    )


def fits_only_the_messages(request: Request, counted: int, *, tools_as_json: bool) -> bool:
    """Whether a count is enough for the messages, and too low for them with the tools.

    A word is at least one token in any tokenizer. So is a run of punctuation, where JSON is shown as it is.
    """
    texts = _texts(request)
    tools = to_json([(tool.name, tool.description, tool.parameters) for tool in request.tools]).decode()
    unit = _WORD_OR_PUNCTUATION if tools_as_json else _WORD
    with_tools = sum(len(unit.findall(text)) + TOKENS_AROUND_A_MESSAGE for text in [*texts, tools])
    return counted < with_tools and 0 < sum(len(_WORD.findall(text)) for text in texts) <= counted


def _estimated_tokens(text: str) -> float:
    ideographs = 0 if text.isascii() else _IDEOGRAPH.subn("", text)[1]
    return ideographs * TOKENS_PER_IDEOGRAPH + (len(text) - ideographs) / CHARACTERS_PER_TOKEN


def _texts(request: Request) -> list[str]:
    return [text_of(message.get("content") or "") for message in request.messages]
