"""One member of a team."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, Required, TypedDict, Unpack

from pydantic import (
    BaseModel,
    Field,
    PlainValidator,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
)

from retinue.config.schema.base import Code, IsCode, Section
from retinue.config.schema.llm import LLM

# The tools that `handoffs`, `delegates` and `ask_person` give an agent. A prefix goes before an agent's name.
HANDOFF_PREFIX = "transfer_to_"
DELEGATION_PREFIX = "ask_"
PERSON_TOOL = "ask_person"


def _or_live_model(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if hasattr(value, "complete") else validate(value)


def _or_live_object(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if callable(value) else validate(value)


class AgentMention(str):
    """The name of an agent that was given as an object, which need not be in any team."""

    agent: "Agent"


def _name_of_agent(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, Agent):
        return value if isinstance(value, AgentMention) else validate(value)
    name = AgentMention(value.name)
    name.agent = value
    return name


def _output_schema(value: Any) -> Any:
    is_data = isinstance(value, str | int | float | list | BaseModel)
    if not is_data or (isinstance(value, str) and ":" in value):
        return value
    raise ValueError("give a JSON Schema, or a pydantic model or another type as FILE.py:NAME")


ModelChoice = Annotated[LLM, WrapValidator(_or_live_model)]
"""Settings in a file; from Python, also an object with the `Model` interface."""

TextOrFunction = Annotated[str, WrapValidator(_or_live_object)]
AgentName = Annotated[str, WrapValidator(_name_of_agent)]
OutputSchema = Annotated[
    Any, PlainValidator(_output_schema), WithJsonSchema({"type": ["object", "string"]}), IsCode
]


Keys = Mapping[str, Any]
"""A section of the team file, given from Python. What is inside is checked when the team is made."""


class ModelObject(Protocol):
    """As much of `retinue.models.Model` as this layer can know."""

    async def complete(self, request: Any, /) -> Any: ...


class AgentKeywords(TypedDict, total=False):
    """What `Agent(...)` takes, for type checkers and editors. A test keeps it in step with the fields."""

    name: Required[str]
    role: str
    system_prompt: str | Callable[..., str | Awaitable[str]]
    prompt_function: str | Callable[..., str | Awaitable[str]] | None
    folder: str | PathLike[str] | None
    examples: Sequence[str]
    llm: Keys | LLM | ModelObject | None
    tools: Sequence[str | Callable[..., Any]]
    oauth_scopes: Sequence[str]
    handoffs: "Sequence[str | Agent]"
    delegates: "Sequence[str | Agent]"
    ask_person: bool
    output_schema: object
    discover: bool
    chain_tools: bool
    history: Literal["trim", "summarise"]
    is_saboteur: bool


class Agent(Section):
    """One member of a team. Its keyword names are the keys of an entry under `agents`."""

    name: str = Field(min_length=1, max_length=200)
    """Unique in the team."""
    role: str = ""
    """What the agent is for. Other agents read it when they choose whom to hand off to."""
    system_prompt: TextOrFunction = ""
    """The agent's instructions. `{{ name }}` is filled from the context variables."""
    prompt_function: Code | None = None
    """A function of the context variables that returns the instructions."""
    folder: Path | None = None
    """A folder with instructions.md and NAME_configuration.json."""
    examples: list[str] = []
    """Typical requests for this agent, which help small models to route."""
    llm: ModelChoice | None = None
    """What differs from the team's model."""
    tools: list[TextOrFunction] = []
    """Tool names. NAME and NAME:use mean the same."""
    oauth_scopes: list[str] = []
    """The scopes that the agent holds."""
    handoffs: list[AgentName] = []
    """Agents that it may pass the conversation to."""
    delegates: list[AgentName] = []
    """Agents that it may ask, getting the answer back."""
    ask_person: bool = False
    """Whether it may stop to ask the person a question."""
    output_schema: OutputSchema | None = None
    """The shape of its answer: a JSON Schema, or a pydantic model or another type as FILE.py:NAME."""
    discover: bool = False
    """Whether it may search for more tools while it runs."""
    chain_tools: bool = False
    """Whether it may call several tools in one step, from a short script."""
    history: Literal["trim", "summarise"] = "trim"
    """What becomes of old messages when the conversation outgrows the model's window."""
    is_saboteur: bool = False
    """Gives it a secret brief to mislead the others."""

    if TYPE_CHECKING:

        def __init__(self, **keywords: Unpack[AgentKeywords]) -> None: ...

    @property
    def tool_names(self) -> list[str]:
        return list(map(name_of_tool, self.tools))


def name_of_tool(tool: str | Callable[..., Any]) -> str:
    """A partial goes by its function's name, and an object by its `name` or else its class's."""
    if isinstance(tool, str):
        return tool.removesuffix(":use")
    for attribute in ("__name__", "name"):
        if isinstance(name := getattr(tool, attribute, None), str):
            return name
    return name_of_tool(tool.func) if isinstance(tool, partial) else type(tool).__name__
