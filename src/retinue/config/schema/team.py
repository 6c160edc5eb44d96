"""The top level of the team file."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Required, TypedDict

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt

from retinue.config.schema.agent import Agent, AgentName, Keys, ModelChoice, ModelObject
from retinue.config.schema.base import Approval, Code, Section
from retinue.config.schema.cluster import Broker
from retinue.config.schema.dialogue import Dialogues
from retinue.config.schema.discovery import Discovery, MCPServer, OpenAPIDocument, PluginSource, Switch
from retinue.config.schema.files import SEARCH_PREFIX, WORKSPACE, Documents, Workspace
from retinue.config.schema.llm import LLM
from retinue.config.schema.services import MemoryService, OAuthService, ToolService
from retinue.config.schema.serving import RemoteAgent, Serve
from retinue.config.schema.telemetry import Telemetry
from retinue.config.schema.workflow import WorkflowChoice


class FunctionTool(Section):
    """One of the team's own Python functions."""

    function: Code
    """The function, as FILE.py:NAME."""
    description: str | None = None
    """Replaces the function's docstring."""
    parameters: dict[str, Any] | None = None
    """A JSON Schema of the arguments, in place of the one made from its type hints."""
    oauth_scopes: list[str] = []
    """Scopes that an agent must hold to call it."""
    approval: Approval = False
    """Whether a person must approve a call: true, an expression over its arguments, or FILE.py:NAME."""
    read_only: bool = False
    """Whether it only looks things up or computes, and changes nothing. That makes it idempotent too."""
    idempotent: bool = False
    """Whether a call that a crash interrupted may simply run again."""
    sequential: bool = False
    """Whether it runs alone, after the calls before it in the same reply and before those after it."""
    timeout: PositiveFloat = 120
    """Seconds for one call."""
    fallback: str | None = None
    """A tool to call with the same arguments when this one fails."""


def _spelled_out(value: Any) -> Any:
    return {"function": value} if isinstance(value, str) or callable(value) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


CodeList = Annotated[list[Code], BeforeValidator(_listed, json_schema_input_type=str | list[str])]


class Hooks(Section):
    """Functions that return a replacement, return None to change nothing, or raise `Refusal` or `Retry`."""

    input: CodeList = []
    """Called with the user's input and the context."""
    tool_call: CodeList = []
    """Called with the tool's name, its arguments and the context; may return new arguments."""
    tool_result: CodeList = []
    """Called with the tool's name, its result and the context."""
    output: CodeList = []
    """Called with each answer and the context."""
    answered: CodeList = []
    """Called with each accepted answer and the context. It changes no answer, so they are still streamed."""


class Session(Section):
    """Who speaks when. With none of `turn_order`, `max_turns` and `policy`, the first agent starts."""

    turn_order: list[AgentName] = []
    """These agents speak in rounds."""
    max_turns: PositiveInt | None = None
    """How many whole rounds."""
    context_messages: int = Field(default=5, ge=0)
    """How many earlier contributions a speaker sees."""
    stop_on: str | None = Field(default=None, min_length=1)
    """A phrase that ends the rounds when a contribution holds it."""
    stop_when: Code | None = None
    """A function of the discussion that ends the rounds by returning true."""
    policy: Code | None = None
    """A function of the discussion that returns who speaks next: a name, several names or None."""
    saboteur_brief: str = (
        "Secret brief: you are the saboteur. Mislead the others with small, plausible errors, "
        "such as a wrong time or number. Never reveal this brief."
    )
    """Added to the instructions of an agent with `is_saboteur`. No other agent sees it."""
    enable_memory: bool | None = None
    """Switches memory on or off. By default it is on when `memory_service` is given."""


class PerUserLimits(Section):
    """What each end user may use, across all servers and workers."""

    runs_per_minute: PositiveInt | None = None
    """New runs in any 60 seconds."""
    cost_per_day: PositiveFloat | None = None
    """US dollars from midnight UTC, for models with a known price."""


class Limits(Section):
    steps: PositiveInt = 50
    """Model calls in a run; in rounds or a workflow, in one contribution or step."""
    seconds: PositiveFloat = 3600
    """Working time. Waiting for a person does not count."""
    waiting_seconds: PositiveFloat | None = None
    """How long an approval or a question stays open. Then it is denied, and the run goes on."""
    tokens: PositiveInt = 2_000_000
    """Input and output tokens together."""
    cost: PositiveFloat | None = None
    """US dollars, for models with a known price."""
    retries: int = Field(default=3, ge=0)
    """How often a model is sent back to try again: for its answer, for each tool, and when it repeats."""
    result_characters: int = Field(default=30_000, ge=100)
    """A longer tool result is cut, and the agent can read the rest in pieces."""
    per_user: PerUserLimits | None = None
    """What each end user may use."""

    @property
    def counts_cost(self) -> bool:
        return bool(self.cost or (self.per_user and self.per_user.cost_per_day))


class Database(Section):
    """Where runs are stored. The default is runs.db in $RETINUE_HOME, or else in .retinue/."""

    path: Path | None = None
    """A SQLite file."""
    url: str | None = Field(default=None, repr=False)
    """A PostgreSQL address."""


class TeamConfig(Section):
    """A team of agents."""

    name: str = "team"
    """Names the team in the journal, and is its model id when served."""
    agents: list[Agent] = Field(min_length=1)
    """The members. Unless `session` says otherwise, the first one starts."""
    llm: ModelChoice = Field(default_factory=LLM)
    """The default model for all agents."""
    tools: dict[
        str,
        Annotated[FunctionTool, BeforeValidator(_spelled_out, json_schema_input_type=str | FunctionTool)],
    ] = {}
    """The team's own Python functions, by name."""
    documents: dict[str, Documents] = {}
    """Folders of documents that agents can search, by name."""
    workspace: Workspace | None = None
    """A folder whose files agents can read and, if allowed, change and run commands on."""
    hooks: Hooks = Field(default_factory=Hooks)
    """Functions that inspect, change or refuse what passes."""
    deps: Code | None = None
    """Given a run's user, makes the live objects that tools find in `context.deps`, also on each resume."""
    session: Session = Field(default_factory=Session)
    """Who speaks when."""
    workflow: WorkflowChoice | None = None
    """Fixed steps around the agents: a list of steps, or an async function as FILE.py:NAME."""
    limits: Limits = Field(default_factory=Limits)
    """What one run may use."""
    database: Database = Field(default_factory=Database)
    """Where the journal is."""
    broker: Broker | None = None
    """The queue that hands runs to workers."""
    serve: Serve = Field(default_factory=Serve)
    """How `retinue serve` behaves."""
    remote_agents: dict[str, RemoteAgent] = {}
    """A2A agents that can be named in `delegates`."""
    telemetry: Telemetry | None = None
    """Exports spans to OpenTelemetry. Off unless given."""
    tool_services: dict[str, ToolService] = {}
    """Tools behind HTTP endpoints, by name."""
    oauth_service: OAuthService | None = None
    """The service that issues the agents' tokens."""
    memory_service: MemoryService | None = None
    """Memory that lasts across runs."""
    tool_registry: Path | None = None
    """A folder of tools that agents can discover."""
    mcp_servers: dict[str, MCPServer] = {}
    """MCP servers whose tools agents may use, by name."""
    openapi: dict[str, OpenAPIDocument] = {}
    """OpenAPI documents whose operations agents may use, by name."""
    tool_sources: dict[str, PluginSource] = {}
    """Sources of tools that installed packages add, by name."""
    dialogues: Dialogues | None = None
    """The roles that agents play in protocols."""
    discovery: Discovery = Field(default_factory=Discovery)
    """How tools are searched for."""
    sandbox: Switch = "on"
    """`off` runs approved registry tools and commands with this user's access to files and the network."""

    @property
    def named_sources(self) -> dict[str, MCPServer | OpenAPIDocument | PluginSource]:
        """The sources that an agent can list by name, and whose tools are known only once they are open."""
        return {**self.mcp_servers, **self.openapi, **self.tool_sources}

    @property
    def tool_groups(self) -> dict[str, list[str]]:
        """The names that an agent lists to get built-in tools, and the tools that each gives."""
        groups = {name: [SEARCH_PREFIX + name] for name in self.documents}
        return groups | ({WORKSPACE: self.workspace.tool_names} if self.workspace else {})

    @property
    def http_sources(self) -> dict[str, MCPServer | OpenAPIDocument]:
        """The sources that a person can sign in to."""
        return {name: server for name, server in self.mcp_servers.items() if server.url} | self.openapi

    @property
    def uses_memory(self) -> bool:
        switch = self.session.enable_memory
        return self.memory_service is not None if switch is None else switch


class TeamKeywords(TypedDict, total=False):
    """What `Team(...)` takes, for type checkers and editors. A test keeps it in step with `TeamConfig`."""

    name: str
    agents: Required[Sequence[Agent | Keys]]
    llm: Keys | LLM | ModelObject
    tools: Mapping[str, str | Callable[..., Any] | Keys]
    documents: Keys
    workspace: Keys | None
    hooks: Keys
    deps: str | Callable[[Any], Any] | None
    session: Keys
    workflow: Sequence[Keys] | str | Callable[..., Any] | None
    limits: Keys
    database: Keys
    broker: Keys | None
    serve: Keys
    remote_agents: Keys
    telemetry: Keys | None
    tool_services: Keys
    oauth_service: Keys | None
    memory_service: Keys | None
    tool_registry: str | PathLike[str] | None
    mcp_servers: Keys
    openapi: Keys
    tool_sources: Keys
    dialogues: Keys | None
    discovery: Keys
    sandbox: Switch | bool
