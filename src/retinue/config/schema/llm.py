"""The `llm` section: which model, and how to call it."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from retinue.config.entry_points import MODEL_PROVIDERS
from retinue.config.schema.base import MayBePath, Section

PresetName = Literal[
    "openai", "azure", "anthropic", "gemini", "mistral", "deepseek", "groq", "openrouter",
    "ollama", "lmstudio", "vllm", "llamacpp",
]  # fmt: skip
ApiName = Literal["chat", "responses", "anthropic"]
SchemaDialect = Literal["any", "openai", "anthropic", "gemini"]

_OF_ONE_SERVER = frozenset(
    {
        "provider",
        "options",
        "preset",
        "base_url",
        "api",
        "api_key",
        "headers",
        "quirks",
        "extra_body",
        "thinking",
    }
)


class Price(Section):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    """For a million input tokens."""
    output: NonNegativeFloat
    """For a million output tokens."""
    cached_input: NonNegativeFloat | None = None
    """For prompt tokens that the server read from its cache. The same as `input` when left out."""
    cache_write: NonNegativeFloat | None = None
    """For prompt tokens that the server wrote to its cache. The same as `input` when left out."""


class Quirks(Section):
    """What a server demands of requests. Most of it is known from the preset or learnt from a refusal."""

    roles: Literal["any", "ordered", "alternating"] = "any"
    """ordered: one system message, and the assistant after a tool. alternating: that, and no tool role."""
    system_role: bool = True
    """False puts the instructions at the start of the first user message."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The name under which `max_tokens` is sent."""
    null_content: bool = False
    """Send null, not empty text, as the content of a message that has only calls."""
    short_call_ids: bool = False
    """Send call ids of nine letters and digits."""
    reasoning_content: Literal["replay", "same_prompt", "required", "refused"] = "replay"
    """Reasoning goes back always, while the prompt before it is unchanged, on every message, or never."""
    thought_signatures: bool = False
    """Mark calls that another model made, which the server would refuse for lack of its signature."""
    stream_usage: bool = True
    """Ask for token counts in streams."""
    streaming: bool = True
    """False asks for no stream unless `llm.stream` is written out."""
    temperature: bool = True
    """False leaves `llm.temperature` out, and the run says so."""
    forced_calls: bool = True
    """False asks for a required call in the prompt, and asks again if the reply lacks it."""
    prompt_cache: bool = True
    """Mark the prompt for the cache, on the Messages API."""
    default_max_tokens: PositiveInt = 8192
    """Sent on the Messages API, which needs a number, when `llm.max_tokens` is left out."""
    schemas: SchemaDialect = "any"
    """The vendor to whose subset of JSON Schema tool and output schemas are adapted."""
    response_format: Literal["always", "without_tools", "never"] = "without_tools"
    """When an output schema goes out as a constraint, besides being in the prompt."""
    images: bool = True
    """False replaces each image with a line that says it was left out."""
    image_types: list[str] | None = None
    """The only media types of image that are sent, such as image/png."""
    omit: list[str] = []
    """Fields to leave out of each request, such as store."""
    max_description: PositiveInt | None = None
    """The most characters of a tool's description that are sent."""
    max_tools: PositiveInt | None = None
    """The most tools that one request may offer."""


class LLM(Section):
    """An agent's `llm` is laid over the team's. With no model, address or preset, the embedded model runs."""

    base_url: str | None = None
    """The server's address, such as http://localhost:1234/v1."""
    model: str | None = None
    """The model's name on that server. Alone, it goes to OPENAI_BASE_URL or else OpenAI, with
    OPENAI_API_KEY."""
    provider: str | None = None
    """A model provider that an installed package adds, for a model that no preset reaches."""
    options: dict[str, Any] = Field(default={})
    """The provider's own settings."""
    preset: PresetName | None = None
    """A known vendor or server, which sets the address, the key's variable and the request's form."""
    api: ApiName | None = None
    """Chat completions, OpenAI's Responses API or Anthropic's Messages API. Left out, it suits the model.
    OpenAI's models from GPT-5.5 on, its Pro and Codex models, and any whose refusal asks for it get
    `responses`."""
    api_key: str | None = Field(default=None, repr=False)
    """Write it as ${VARIABLE}. It never reaches the journal. The default is the preset's variable: an address
    of your own gets no key from the environment unasked."""
    embedded: Annotated[str, MayBePath] | None = None
    """A GGUF file or hub repository to run in this process, in place of the default one."""
    temperature: float | None = Field(default=None, ge=0, le=2)
    """How much replies vary. Left out, the server decides. A model that takes none is sent none, and the run
    says so."""
    max_tokens: PositiveInt | None = None
    """The longest reply. The Messages API has no default, so it gets 8,192, or 20,000 from Claude 4.7 on."""
    context_window: PositiveInt | None = None
    """How many tokens the model can read, by default a hosted model's own. Older history is shortened to
    fit."""
    thinking: bool | None = None
    """Whether a model on your own server reasons before it answers. Off for the embedded model."""
    stream: bool = True
    """Unless it is written out, replies are streamed only while someone is watching the run."""
    tool_calling: Literal["auto", "native", "stepwise", "constrained", "text"] = "auto"
    """How tools reach the model, and how its calls are read."""
    function_call: str | dict[str, Any] | None = None
    """auto, none, required or a tool's name. A forced choice lasts one call. It is sent as `tool_choice`, and
    a model that ignores it is sent back."""
    timeout: PositiveFloat = 600
    """Seconds for one request."""
    retries: int = Field(default=3, ge=0, le=20)
    """How often a transient failure or a broken reply is tried again. Below 3, rate limits count too."""
    fallbacks: list["LLM"] = Field(default=[])
    """Models to try, in order, when this one fails."""
    price: Price | None = None
    """What the model costs, where that is not public or you pay another rate."""
    headers: dict[str, str] = Field(default={}, repr=False)
    """More HTTP headers. Write secrets as ${VARIABLE}."""
    extra_body: dict[str, Any] = Field(default={})
    """More fields for each request, such as top_p or reasoning_effort."""
    quirks: Quirks | None = None
    """What this server demands of requests, where it differs from its preset."""

    @field_validator("base_url")
    @classmethod
    def _is_an_address(cls, url: str | None) -> str | None:
        parts = urlsplit(url or "")
        if url and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError("write a whole address, such as http://localhost:1234/v1")
        return url or None

    @field_validator("function_call")
    @classmethod
    def _is_a_choice(cls, choice: str | dict[str, Any] | None) -> str | None:
        if not isinstance(choice, dict):
            return choice
        match choice:
            case {"function": {"name": str(name)}} | {"name": str(name)}:
                return name
        raise ValueError("write auto, none, required or a tool's name")

    @field_validator("provider")
    @classmethod
    def _is_installed(cls, provider: str | None) -> str | None:
        return provider and MODEL_PROVIDERS.checked(provider)

    @property
    def names_a_model(self) -> bool:
        """As against settings alone, such as a temperature."""
        return bool(self.model or self.base_url or self.preset or self.provider or self.embedded)

    @property
    def is_embedded(self) -> bool:
        if self.provider:
            return self.provider == "embedded"
        return bool(self.embedded) or not self.names_a_model

    def over(self, base: "LLM") -> "LLM":
        """These settings, with `base` supplying what they leave unsaid, but never another vendor's key."""
        if base.provider and (self.preset or self.embedded) and not self.provider:
            base = base.without(*_OF_ONE_SERVER)
        elif self.provider and self.provider != base.provider:
            base = base.without(*_OF_ONE_SERVER, "embedded")
        elif self.preset and self.preset != base.preset:
            base = base.without(*_OF_ONE_SERVER) if base.preset or base.base_url else base
        elif (
            self.base_url
            and (base.preset or base.provider)
            and not (base.base_url or self.preset or self.provider)
        ):
            base = base.without(*_OF_ONE_SERVER)
        if base.embedded and (self.model or self.base_url or self.preset):
            base = base.without("embedded")
        return base.model_copy(update={key: getattr(self, key) for key in self.model_fields_set})

    def in_place_of(self, failed: "LLM") -> "LLM":
        """These settings as a fallback, which shares nothing private with a server at another address."""
        base = failed.without("fallbacks", "price", "context_window")
        moved = self.base_url not in (None, failed.base_url)
        return self.over(base.without(*_OF_ONE_SERVER) if moved else base)

    def without(self, *keys: str) -> "LLM":
        return LLM.model_construct(**{key: getattr(self, key) for key in self.model_fields_set - set(keys)})
