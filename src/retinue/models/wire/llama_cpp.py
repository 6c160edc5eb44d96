"""What llama.cpp's server offers beside the chat API: facts about its model, and plain completion."""

from typing import Any

import aiohttp

from retinue import net
from retinue.models.base import Reply
from retinue.models.wire.endpoint import Endpoint
from retinue.models.wire.transport import exchange

PROBE_SECONDS = 30


async def template_abilities(endpoint: Endpoint) -> dict[str, bool] | None:
    """What the chat template can show, such as `supports_tool_calls`, or None if this is another server."""
    try:
        async with (await net.http()).get(
            _own_url(endpoint, "/props"),
            params={"model": endpoint.model} if endpoint.model else None,
            headers=endpoint.headers,
            timeout=aiohttp.ClientTimeout(total=PROBE_SECONDS),
            allow_redirects=False,
        ) as response:
            return dict((await response.json())["chat_template_caps"])
    except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError):
        return None


async def continue_text(endpoint: Endpoint, prompt: str, settings: dict[str, Any]) -> Reply:
    """Have the model continue a text, to which no chat template is applied."""
    reader = _Completion()
    named = {"model": endpoint.model} if endpoint.model else {}
    body = named | {"prompt": prompt, "cache_prompt": True} | settings
    await exchange(endpoint, body, reader, _own_url(endpoint, "/completion"))
    return reader.reply


def _own_url(endpoint: Endpoint, path: str) -> str:
    return endpoint.url_of(path).replace(f"/v1{path}", path)


class _Completion:
    def __init__(self) -> None:
        self.reply = Reply()

    def whole(self, body: dict[str, Any]) -> None:
        self.reply = Reply(
            body.get("content", ""),
            input_tokens=body.get("tokens_evaluated", 0),
            output_tokens=body.get("tokens_predicted", 0),
            cached_tokens=body.get("timings", {}).get("cache_n", 0),
            truncated=body.get("stop_type") == "limit",
            logprobs=body.get("completion_probabilities", []),
        )

    def event(self, event: dict[str, Any]) -> None:
        self.whole(event)

    def done(self) -> None:
        pass

    def close(self) -> None:
        pass
