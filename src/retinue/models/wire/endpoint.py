"""Works out from an `llm` section where requests go, with which key and in which form."""

import os
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from retinue.config.schema.llm import LLM, ApiName, Quirks
from retinue.errors import InputError
from retinue.models.base import Message
from retinue.models.presets import FAMILIES, NEEDS_RESPONSES_API, PRESETS, TEMPLATE_DROPS_TOOLS, Preset

PATHS: dict[ApiName, str] = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
SHORTEST_SECRET = 6

_ONLY_IN_CHAT = {
    "seed", "stop", "n", "logprobs", "logit_bias", "frequency_penalty", "presence_penalty", "prediction",
    "modalities", "audio", "web_search_options", "stream_options",
}  # fmt: skip


class Endpoint:
    def __init__(self, llm: LLM) -> None:
        self.llm = llm
        self.model = llm.model or ""
        base_url, self.preset, key_variable = _locate(llm)
        address = urlsplit(base_url)
        self.api = llm.api or self._usual_api()
        root = address.path.rstrip("/").removesuffix(PATHS[self.api]).removesuffix(PATHS["chat"])
        if self.api == "anthropic" and not root.endswith("/v1"):
            root += "/v1"  # Anthropic's own SDK takes the address without it.
        self._root = address._replace(path=root)
        self.address = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{root}"
        """The address without a password or query, fit to be shown."""
        self.label = f"{self.model} at {self.address}" if self.model else f"the model at {self.address}"
        self.is_hosted = _vendor_at(base_url) is not None
        if self.is_hosted and llm.thinking is not None:
            raise InputError(
                f"llm.thinking is for servers that you run yourself. For {self.label}, "
                "put the vendor's own field, such as reasoning_effort, in llm.extra_body."
            )
        self.has_answered = False
        self.is_llama_cpp = False
        """Known from its first response."""
        self.key_variable = key_variable
        self.key = (llm.api_key or os.environ.get(key_variable or "", "")).strip()
        self.headers = self._headers()
        self.written = llm.quirks.model_dump(exclude_unset=True) if llm.quirks else {}
        """The quirks that the user set."""
        self.quirks = self._quirks()
        self.template_lacks_tools = bool(re.search(TEMPLATE_DROPS_TOOLS, self.model.lower()))
        """Going by the model's name. Its server may make up for that."""
        self.made_native_calls = False

    @property
    def url(self) -> str:
        return self._urls[self.api]

    @cached_property
    def _urls(self) -> dict[str, str]:
        return {api: self.url_of(path) for api, path in PATHS.items()}

    @property
    def origin(self) -> str:
        """Marks vendor fields in history, so that they go back only to where they came from."""
        return f"{zlib.crc32(f'{self.api} {self.label}'.encode()):08x}"

    def detect_native_calls(self, history: Sequence[Message]) -> None:
        """A server that made a call itself gets `tool` messages until it refuses them, whatever the model.

        The history tells, so that this holds after a handoff and in a resumed run too.
        """
        if self.made_native_calls or not self.template_lacks_tools:
            return
        calls = (call for message in history for call in message.get("tool_calls") or ())
        self.made_native_calls = any(self.origin in (call.get("vendor") or ()) for call in calls)
        if self.made_native_calls and self.quirks.roles == "alternating" and "roles" not in self.written:
            self.quirks = self.quirks.model_copy(update={"roles": "ordered"})

    def thinking_fields(self, thinking: bool | None) -> dict[str, Any]:
        """What switches a model's reasoning on or off, on a server that people run themselves."""
        if thinking is None or self.is_hosted:
            return {}
        if self.preset is PRESETS["ollama"]:
            return {"reasoning_effort": "medium" if thinking else "none"}
        return {"chat_template_kwargs": {"enable_thinking": thinking}}

    def url_of(self, path: str) -> str:
        return self._root._replace(path=self._root.path + path).geturl()

    def redact(self, text: str) -> str:
        """Servers quote the credentials that they refuse."""
        for secret in (self.key, self._root.password, self._root.query, *self.llm.headers.values()):
            if secret and len(secret) >= SHORTEST_SECRET:
                text = text.replace(secret, "[secret]")
        return text

    def _usual_api(self) -> ApiName:
        needs_responses = self.preset.has_responses and re.search(NEEDS_RESPONSES_API, self.model.lower())
        return (
            "responses"
            if needs_responses and not self.llm.extra_body.keys() & _ONLY_IN_CHAT
            else self.preset.api
        )

    def _headers(self) -> dict[str, str]:
        headers = {"content-type": "application/json"}
        key_header = self.preset.key_header
        if self.api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
            key_header = "x-api-key"
        if self.key:
            headers[key_header or "authorization"] = self.key if key_header else f"Bearer {self.key}"
        headers |= {name.lower(): value for name, value in self.llm.headers.items()}
        if self._root.username and "authorization" in headers:
            raise InputError(f"{self.label} has both a key and a user name in its address. Keep one.")
        if not all(f"{name}{value}".isprintable() for name, value in headers.items()):
            raise InputError(f"The key or a header for {self.label} holds a line break. Copy it again.")
        return headers

    def _quirks(self) -> Quirks:
        known: dict[str, Any] = {}
        for pattern, quirks in FAMILIES.items():
            if re.search(pattern, self.model.lower()):
                known |= quirks
        if self.preset is PRESETS["ollama"]:
            known.pop("max_tokens_field", None)  # It would ignore the other field, and say nothing.
        extra = self.llm.extra_body
        if extra.get("reasoning_effort") == "none" or extra.get("reasoning") == {"effort": "none"}:
            known.pop("temperature", None)  # It is refused only beside reasoning.
        return Quirks.model_construct(**self.preset.quirks | known | self.written)


def _locate(llm: LLM) -> tuple[str, Preset, str | None]:
    """The address, its preset, and the variable that holds its key."""
    if llm.preset:
        preset = PRESETS[llm.preset]
        if not (base_url := llm.base_url or preset.base_url):
            raise InputError(
                f"The preset '{llm.preset}' has no address of its own. "
                f"Set llm.base_url, such as https://RESOURCE.{preset.host}/openai/v1."
            )
        return base_url, preset, preset.key_variable
    if llm.base_url:
        preset = _vendor_at(llm.base_url) or Preset()
        return llm.base_url, preset, preset.key_variable
    base_url = os.environ.get("OPENAI_BASE_URL") or str(PRESETS["openai"].base_url)
    if not base_url.startswith(("http://", "https://")):
        raise InputError("OPENAI_BASE_URL must be a whole address, such as http://localhost:1234/v1.")
    return base_url, _vendor_at(base_url) or Preset(), "OPENAI_API_KEY"


def _vendor_at(base_url: str) -> Preset | None:
    host = f".{urlsplit(base_url).hostname}"
    return next((known for known in PRESETS.values() if known.host and host.endswith(f".{known.host}")), None)
