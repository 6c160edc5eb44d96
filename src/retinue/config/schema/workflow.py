"""The steps of a workflow."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, ValidatorFunctionWrapHandler, WrapValidator

from retinue.config.expressions import names_in, names_in_templates
from retinue.config.schema.agent import AgentName
from retinue.config.schema.base import IsCode, Section

DEFAULT_CONCURRENCY = 32
WORKFLOW_AGENT = "the workflow"
"""Who asks a step's question, and calls the tool of a step that names no agent. It holds no scope."""

# The names that templates have besides those of steps and items.
INPUT, CONTEXT, ERROR, USER = "input", "context", "error", "user"

KEYS_BY_KIND = {
    "tool": ("arguments", "agent", "retries"),
    "agent": ("input", "history", "retries"),
    "ask": (),
    "if": ("then", "else"),
    "for_each": ("as", "steps", "concurrency"),
    "parallel": (),
    "repeat": ("until", "at_most", "at_limit"),
    "output": (),
    "steps": (),
}
"""The key that makes a step of each kind, and the keys that go with it. The first that a step has decides."""
COMMON_KEYS = ("name", "fallback", "remove")
STEP_LISTS = ("then", "else", "steps", "parallel", "repeat", "fallback")


class Step(Section):
    """One step of a workflow. Templates and expressions can read the values of earlier steps by name."""

    name: str | None = None
    """Names its value, and lets an overlay change it."""
    agent: AgentName | None = None
    """The agent to give a turn. With `tool`: whose tools and scopes the call has."""
    input: Any = None
    """What the agent is given, as a template. By default, the previous step's value."""
    history: bool = False
    """Whether the agent also sees the session's earlier messages."""
    tool: str | None = None
    """A tool to call through the gate, with no model."""
    arguments: dict[str, Any] = {}
    """The tool's arguments, as templates."""
    ask: str | None = None
    """A question for the person, as a template. The answer is the step's value."""
    if_: str | None = Field(default=None, alias="if")
    """An expression that chooses between `then` and `else`."""
    then: list["Step"] = []
    """The steps to take when `if` is true."""
    else_: list["Step"] = Field(default=[], alias="else")
    """The steps to take otherwise."""
    for_each: str | list[Any] | None = None
    """A list, or an expression that gives one. The step's value is a list, in the order of the items."""
    as_: str = Field(default="item", alias="as")
    """The name of the item."""
    steps: list["Step"] = []
    """The steps to take for each item. Without `for_each`, steps to take as one."""
    parallel: list["Step"] | None = None
    """Steps to take at once. The value is a mapping of their names to their values."""
    concurrency: PositiveInt = DEFAULT_CONCURRENCY
    """How many items are worked on at once."""
    repeat: list["Step"] | None = None
    """Steps to take again and again."""
    until: str | None = None
    """An expression, read after each round, that ends the loop."""
    at_most: PositiveInt | None = None
    """How many rounds. Every loop needs it."""
    at_limit: Literal["fail", "continue"] = "fail"
    """What happens when `until` is still false after the last round."""
    output: Any = None
    """A template, or a list or mapping of them. With no `name`, it ends the steps that it is among."""
    retries: int = Field(default=0, ge=0, le=100)
    """How many more times to try an agent or tool that fails."""
    fallback: list["Step"] | None = None
    """Steps whose value stands in if this one fails. They can read `error`."""
    remove: bool = False
    """Leaves the step out, so that its name has no value."""

    @property
    def written(self) -> set[str]:
        """The keys that were written."""
        given = (key for key in self.model_fields_set if getattr(self, key) is not None)
        return {key.removesuffix("_") for key in given}

    @property
    def kind(self) -> str | None:
        written = self.written
        return next((kind for kind in KEYS_BY_KIND if kind in written), None)

    @property
    def label(self) -> str:
        return self.name or self.tool or self.agent or self.kind or "step"

    @property
    def reads(self) -> frozenset[str]:
        """The names that it reads before it begins."""
        expression = self.if_ or (self.for_each if isinstance(self.for_each, str) else None)
        if expression:
            return names_in(expression)
        return names_in_templates([self.input, self.arguments, self.ask, self.output, self.for_each])

    def inner(self, key: str) -> list["Step"]:
        """The steps under one of `STEP_LISTS`."""
        return getattr(self, "else_" if key == "else" else key) or []


def present(steps: list[Step]) -> list[Step]:
    return [step for step in steps if not step.remove]


def labelled(steps: list[Step]) -> list[tuple[str, Step]]:
    """Each step with a label that no other in the list has."""
    seen = Counter(step.name for step in steps if step.name)
    found = []
    for step in present(steps):
        label = step.label
        if not step.name:
            seen[label] += 1
            label += f" {seen[label]}" if seen[label] > 1 else ""
        found.append((label, step))
    return found


def id_part(name: str) -> str:
    """A name as it stands in a step's id."""
    return re.sub(r"[^\w-]+", "_", name)


def walk(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for key in STEP_LISTS:
            yield from walk(step.inner(key))


def removed_names(steps: list[Step]) -> set[str]:
    """The names that only removed steps have."""
    gone = {id(inner) for step in walk(steps) if step.remove for inner in walk([step])}
    kept = {step.name for step in walk(steps) if id(step) not in gone}
    return {step.name for step in walk(steps) if step.name and step.name not in kept}


def _or_function(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if callable(value) or (isinstance(value, str) and ":" in value):
        return value
    if not isinstance(value, list | tuple):
        raise ValueError("give a list of steps, each starting with a dash, or a function as FILE.py:NAME")
    return validate(value)


WorkflowChoice = Annotated[
    list[Step], WrapValidator(_or_function, json_schema_input_type=list[Step] | str), IsCode
]
"""Steps; or an async function, as FILE.py:NAME or, from Python, itself."""
