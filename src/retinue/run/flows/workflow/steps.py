"""`Workflow`: the steps that a workflow function can await."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache, partial
from pathlib import PurePath
from typing import Any, TypedDict, TypeVar, Unpack, get_type_hints, overload
from uuid import UUID
from weakref import WeakKeyDictionary

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json, to_jsonable_python

from retinue.config.code import resolve
from retinue.config.schema import Agent, TeamConfig
from retinue.config.schema.agent import PERSON_TOOL
from retinue.config.schema.workflow import DEFAULT_CONCURRENCY, WORKFLOW_AGENT
from retinue.errors import InputError, ModelError, Refusal
from retinue.journal.events import Answered, TurnBegan
from retinue.run.core.agent_runtime import AgentRuntime
from retinue.run.core.gate import pass_gate
from retinue.run.core.halt import Failure, Halt, LimitReached, Waiting
from retinue.run.core.loop import take_turn
from retinue.run.core.output import OutputShape
from retinue.run.core.state import CallState, Turn
from retinue.run.core.team_runtime import TeamRuntime
from retinue.run.flows.workflow.branches import StepError, cancel_all, joined
from retinue.run.flows.workflow.journaling import Attempt, AttemptFailed, StepJournal, StepRequest, in_words
from retinue.tools.arguments import validation_faults
from retinue.tools.base import Content, Context
from retinue.tools.functions import call_function
from retinue.tools.results import ResultReader, Unreadable
from retinue.tools.signatures import NO_SCHEMA

T = TypeVar("T")
Item = TypeVar("Item")

_HOW_TO_PASS_ARGUMENTS = {
    "tool": "Give the tool's arguments as one dict",
    "call": "Give the function's arguments by position, or bind them with `functools.partial`",
}
_MASKED = b'"**********"'
"""How pydantic writes a secret."""


class Options(TypedDict, total=False):
    """What every step of a `Workflow` takes."""

    name: str
    """What the step is called in the journal. By default, its agent, tool or function."""
    fallback: Callable[[StepError], Awaitable[Any]] | None
    """Awaited with the error if the step fails. What it returns becomes the step's value."""


class RetryOptions(Options, total=False):
    """What `agent`, `tool` and `call` take besides."""

    retries: int
    """How many more times to try after a failure."""


class Workflow:
    """What a workflow function is called with. Each method is one step, and is journaled.

    A resumed run calls the function again from the top, and finished steps return what they recorded.
    A step that fails raises `StepError`.
    """

    def __init__(self, journal: StepJournal) -> None:
        self._journal, self._run = journal, journal.run
        self.input: Content = self._run.state.started.input
        """The run's input."""
        self.context: Context[Any] = self._run.context()
        """The run's `deps`, `user` and variables. Tools may change those, so read them in `call`."""
        team = self._run.team
        self._tools = _team_tools[team] = _team_tools.get(team) or _TeamTools(team.config)
        self._run.guests[WORKFLOW_AGENT] = self._tools.caller

    @overload
    async def agent(
        self, agent: str, input: Any, *, output: type[T], history: bool = ..., **options: Unpack[RetryOptions]
    ) -> T: ...
    @overload
    async def agent(
        self, agent: str, input: Any, *, history: bool = ..., **options: Unpack[RetryOptions]
    ) -> Any: ...
    async def agent(
        self, agent: str, input: Any, *, output: Any = None, history: bool = False, **options: Any
    ) -> Any:
        """Give an agent a turn, with its tools, handoffs and delegates, and return its answer.

        Args:
            agent: Its name.
            input: Text or content parts. Any other value is given as JSON.
            output: The type that the answer must have. By default the agent's `output_schema`, or text.
            history: Whether the agent also sees the session's earlier messages.
        """
        run, content = self._run, input if _is_content(input) else as_text(whole(input, "an agent's input"))
        request = _request("agent", agent, [agent, content], options)

        def shaped(turn: Turn) -> Turn:
            if output is not None:
                run.answers.shapes[turn.id] = _shape(output)
            return turn

        async def work(attempt: Attempt) -> Any:
            message = {"role": "user", "content": content or "Begin."}
            turn = shaped(self._turn(attempt, agent, messages=[message], sees_history=history))
            try:
                return (await take_turn(run, turn)).value
            except (Failure, Refusal) as error:
                if isinstance(error, LimitReached) and error.key != "steps":
                    raise
                # A retry goes on after an outage, but begins again if the agent itself got stuck.
                can_continue = isinstance(error.__cause__, ModelError) or not attempt.may_be_retried
                raise AttemptFailed(error, can_continue=can_continue) from None

        def typed(attempt: Attempt) -> Any:
            if self._journal.by_name:  # templates read JSON
                return _read_as(None, attempt)
            return run.answers.value(shaped(run.state.turns[attempt.turn_id]))

        return await self._journal.take(request, work, typed)

    @overload
    async def tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = ...,
        *,
        output: type[T],
        agent: str | None = ...,
        **options: Unpack[RetryOptions],
    ) -> T: ...
    @overload
    async def tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = ...,
        *,
        agent: str | None = ...,
        **options: Unpack[RetryOptions],
    ) -> Any: ...
    async def tool(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        output: Any = None,
        agent: str | None = None,
        **options: Any,
    ) -> Any:
        """Call a tool through the gate, with no model, and return its result: JSON as data, or text.

        Args:
            tool: Its name.
            arguments: Its arguments.
            output: The type to read the result as.
            agent: Whose tools and scopes to use. With none, any of the team's `tools` that needs no scope.
        """
        given = to_jsonable_python(arguments or {}, by_alias=True)
        request = _request("tool", tool, [agent, tool, given], options)

        async def work(attempt: Attempt) -> Any:
            content = await self._through_gate(attempt, agent or WORKFLOW_AGENT, tool, given)
            # A function that returns `str` keeps its "42" as text.
            returns = self._tools.returns.get(tool)
            is_text = str in (output, returns) or (returns == str | None and content != "null")
            return content if is_text else _as_data(content)

        is_validated = output is not None and self._tools.returns.get(tool) == output
        return await self._journal.take(
            request, work, partial(_restore if is_validated else _read_as, output)
        )

    async def ask(self, question: str, **options: Unpack[Options]) -> str:
        """Ask the person, and return the answer. The run waits for it once no other branch can go on."""
        arguments = {"question": question}
        work = partial(self._through_gate, agent=WORKFLOW_AGENT, tool=PERSON_TOOL, arguments=arguments)
        request = _request("ask", "ask", question, options)
        answer: str = await self._journal.take(request, work, partial(_read_as, None))
        return answer

    @overload
    async def call(
        self, function: Callable[..., Awaitable[T]], /, *arguments: Any, **options: Unpack[RetryOptions]
    ) -> T: ...
    @overload
    async def call(
        self, function: Callable[..., T], /, *arguments: Any, **options: Unpack[RetryOptions]
    ) -> T: ...
    async def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Run plain code once, and return its value, which is stored as JSON and read back by its type hint.

        A call that a crash interrupted runs again. What must not happen twice belongs in a tool.
        """
        run, name = self._run, getattr(function, "__name__", "call").strip("<>")
        code = partial(call_function, function, *arguments)

        async def work(attempt: Attempt) -> Any:
            await run.commit()
            try:
                value = await run.executor.run_code(attempt.step.id, code, run.variables)
                run.record_variables()
            except Exception as error:
                raise AttemptFailed(in_words(error)) from None
            return value

        request = _request("call", name, [name, _comparable(arguments)], options)
        return await self._journal.take(request, work, partial(_restore, _return_type(function)))

    async def group(self, body: Callable[[], Awaitable[T]], **options: Unpack[Options]) -> T:
        """Take the steps of `body` under one name, and return its value."""

        async def work(attempt: Attempt) -> T:
            return await self._journal.branch(body, attempt.step.id, None, attempt.path)

        request = _request("group", getattr(body, "__name__", "group").strip("<>"), None, options)
        value: T = await self._journal.take(request, work)
        return value

    async def for_each(
        self,
        items: Iterable[Item],
        body: Callable[[Item], Awaitable[T]],
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        **options: Unpack[Options],
    ) -> list[T]:
        """Await `body` for each item, and return the values in the order of the items.

        An item that fails or waits for a person holds up no other. Failures are raised after the last item.

        Args:
            items: What to go through.
            body: An async function of one item.
            concurrency: How many items are worked on at once.
        """
        listed = list(items)
        if concurrency < 1:
            raise ValueError("`concurrency` must be at least 1")

        async def one(attempt: Attempt, index: int) -> T:
            path = (*attempt.path, f"item {index + 1} ({_excerpt(listed[index])})")
            return await self._journal.branch(
                partial(body, listed[index]), attempt.step.id, str(index + 1), path
            )

        async def work(attempt: Attempt) -> list[T]:
            return await _in_order(partial(one, attempt), len(listed), concurrency)

        values: list[T] = await self._journal.take(_request("for_each", "for_each", None, options), work)
        return values

    def _turn(self, attempt: Attempt, agent: str, **beginning: Any) -> Turn:
        run, turn_id = self._run, attempt.turn_id
        if agent not in run.team.agents and agent != WORKFLOW_AGENT:
            known = ", ".join(run.team.agents)
            raise AttemptFailed(f"The team has no agent '{agent}'. Its agents are: {known}.", is_final=True)
        if turn_id not in run.state.turns:
            run.record(TurnBegan(turn=turn_id, step=attempt.step.id, agent=agent, **beginning))
        return run.state.turns[turn_id]

    async def _through_gate(self, attempt: Attempt, agent: str, tool: str, arguments: dict[str, Any]) -> Any:
        turn = self._turn(attempt, agent)
        call = self._run.state.calls.setdefault(turn.id, CallState(turn.id, tool, arguments))
        call.arguments = arguments
        ended = call.ended or await pass_gate(self._run, turn, call)
        if ended.outcome != "ok":
            raise AttemptFailed(str(ended.content).partition(": ")[2], is_final=ended.outcome != "error")
        return ended.content


class _TeamTools:
    """What steps need to know of a team's functions. It is slow to work out, so runs share it."""

    def __init__(self, team: TeamConfig) -> None:
        itself = Agent(name=WORKFLOW_AGENT, tools=list(team.tools), ask_person=True)
        self.caller = AgentRuntime(itself, team)
        """The workflow itself, as the gate sees it."""
        self.returns = {name: _return_type(resolve(tool.function)) for name, tool in team.tools.items()}


_team_tools: WeakKeyDictionary[TeamRuntime, _TeamTools] = WeakKeyDictionary()


def as_text(value: Any) -> str:
    """Text as it is, nothing as no text, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(to_jsonable_python(value, by_alias=True, fallback=str), ensure_ascii=False)


def whole(value: Any, what: str) -> Any:
    """A value of the user's code as data, read as a tool's result is. Raises `TypeError` if it has none."""
    try:
        return ResultReader().data(value)
    except Unreadable as error:
        remedy = "Await it" if "type coroutine" in error.cause else "Use text, JSON or a pydantic model"
        raise TypeError(f"{what} {error.cause}. {remedy}") from None


async def _in_order(job: Callable[[int], Awaitable[T]], count: int, concurrency: int) -> list[T]:
    values: dict[int, T] = {}
    errors: dict[int, StepError] = {}
    halts: list[BaseException] = []
    waits: list[Waiting] = []
    indexes = iter(range(count))

    async def worker() -> None:
        while not halts and (index := next(indexes, None)) is not None:
            try:
                values[index] = await job(index)
            except StepError as error:
                errors[index] = error
            except (Halt, Exception) as halt:
                (waits if type(halt) is Waiting else halts).append(halt)  # type: ignore[arg-type]

    workers = [asyncio.create_task(worker()) for _ in range(min(concurrency, count))]
    try:
        if workers:
            await asyncio.wait(workers)
    finally:
        await cancel_all(workers)
    # Waiting comes before failing, so that no fallback leaves a question open.
    if stopped := halts or waits:
        raise stopped[0]
    if errors:
        raise joined([errors[index] for index in sorted(errors)])
    return [values[index] for index in range(count)]


def _request(kind: Any, name: str, given: Any, options: Mapping[str, Any]) -> StepRequest:
    if "retries" in options and kind in ("ask", "group", "for_each"):
        raise TypeError(f"{kind}() takes no `retries`. Give that to the steps that can fail")
    if unknown := options.keys() - RetryOptions.__optional_keys__:
        remedy = _HOW_TO_PASS_ARGUMENTS.get(kind, "Remove it")
        raise TypeError(f"{kind}() takes no `{min(unknown)}`. {remedy}")
    if not isinstance(name, str):
        raise TypeError(f"{kind}() takes the {kind}'s name, as text")
    return StepRequest(kind, given=given, **{"name": name, **options})


def _comparable(value: Any) -> Any:
    """What of a function's arguments is the same on every pass. A live object counts only by its type."""
    if isinstance(value, list | tuple):
        return list(map(_comparable, value))
    if isinstance(value, dict):
        return [[_comparable(key), _comparable(entry)] for key, entry in value.items()]
    if isinstance(value, BaseModel):
        return _comparable(vars(value))
    is_plain = isinstance(value, str | bytes | int | float | Decimal | date | PurePath | UUID | None)
    return ascii(value) if is_plain else type(value).__name__


def _is_content(value: Any) -> bool:
    shapes = ({"type", "text"}, {"type", "image_url"})
    is_parts = isinstance(value, list) and all(isinstance(p, dict) and p.keys() in shapes for p in value)
    return isinstance(value, str) or (is_parts and bool(value))


def _as_data(content: Content) -> Any:
    """JSON as data. Text that only looks like a number, such as 1.50, stays text."""
    if isinstance(content, str):
        with suppress(ValueError):
            data = from_json(content, allow_inf_nan=False)
            if isinstance(data, dict | list) or (to_json(data).decode() == content and content[0] != '"'):
                return data
    return content


def _read_as(hint: Any, attempt: Attempt) -> Any:
    assert attempt.step.ended
    stored = to_json(attempt.step.ended.value)
    try:
        adapter = None if hint is None else _adapter(hint)
        return adapter.validate_json(stored) if adapter else from_json(stored)
    except ValidationError as error:
        raise AttemptFailed(f"Its value does not fit its type: {validation_faults(error)}") from None


def _restore(hint: Any, attempt: Attempt) -> Any:
    """The value of a function that returns this type. It has passed the validators, which may change it."""
    assert attempt.step.ended
    text, shape = to_json(attempt.step.ended.value), None if hint is None else _shape_if_any(hint)
    if shape is None:
        return _read_as(hint, attempt)
    if _MASKED in text and "writeOnly" in str(shape.schema):
        raise AttemptFailed("Its value holds a secret, which is not stored. Pass secrets in `deps`.")
    stored = from_json(text)
    value = shape.restore(Answered(agent="", text=text.decode(), output=stored, checked_by="type"))
    return _read_as(hint, attempt) if value is stored else value


def _return_type(function: Callable[..., Any]) -> Any:
    with suppress(NameError, TypeError):
        return get_type_hints(inspect.unwrap(getattr(function, "func", function))).get("return")
    return None


@lru_cache(maxsize=256)
def _adapter(hint: Any) -> TypeAdapter[Any] | None:
    with suppress(*NO_SCHEMA):
        return TypeAdapter(hint)
    return None


_shape = lru_cache(maxsize=256)(OutputShape)


@lru_cache(maxsize=256)
def _shape_if_any(hint: Any) -> OutputShape | None:
    with suppress(InputError):
        return OutputShape(hint)
    return None


def _excerpt(item: Any) -> str:
    text = " ".join(as_text(item)[:200].split())
    return text if len(text) <= 40 else text[:39] + "…"
