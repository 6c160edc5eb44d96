"""Runs a workflow that is written in YAML, by taking the steps that a Python workflow would."""

import asyncio
from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from retinue.config.expressions import evaluate, fill, holds, names_in
from retinue.config.schema.workflow import CONTEXT, ERROR, INPUT, USER, Step, labelled, removed_names
from retinue.errors import InputError
from retinue.run.flows.workflow.branches import StepError, joined
from retinue.run.flows.workflow.steps import Options, Workflow, as_text

Names = ChainMap[str, Any]


@dataclass(frozen=True, slots=True)
class Outcome:
    value: Any
    is_output: bool = False
    """It comes from an `output` step with no name, so the steps after it are left out."""


async def interpret(steps: list[Step], flow: Workflow) -> Any:
    interpreter = Interpreter(flow, removed_names(steps))
    return await interpreter.value_of(
        steps, ChainMap({INPUT: flow.input, USER: flow.context.user}), flow.input
    )


class Interpreter:
    def __init__(self, flow: Workflow, removed: set[str]) -> None:
        self._flow, self._removed = flow, removed

    async def value_of(self, steps: list[Step], names: Names, previous: Any) -> Any:
        return (await self._sequence(steps, names, previous)).value

    async def _sequence(self, steps: list[Step], names: Names, previous: Any) -> Outcome:
        outcome = Outcome(previous)
        for label, step in labelled(steps):
            outcome = await self._step(step, label, names, outcome.value)
            if outcome.is_output:
                break
        return outcome

    async def _step(self, step: Step, label: str, names: Names, previous: Any) -> Outcome:
        options = Options(name=label)
        if step.fallback is not None:
            options["fallback"] = partial(self._fall_back, step.fallback, names, previous)
        known = await self._with_context(step.reads, label, names)
        try:
            take = self._prepare(step, known, names, previous)
        except InputError as error:  # It fails as a step, so that it is named and can fall back.
            take = partial(self._flow.group, partial(_fail, error))
        value = await take(**options)
        outcome = value if isinstance(value, Outcome) else Outcome(value)
        if step.name:
            names[step.name] = outcome.value
            return Outcome(outcome.value)
        return outcome

    def _prepare(
        self, step: Step, known: Names, names: Names, previous: Any
    ) -> Callable[..., Awaitable[Any]]:
        """Fill in the step's templates. Returns the `Workflow` method to await, with its arguments."""
        flow = self._flow
        match step.kind:
            case "agent":
                given = previous if step.input is None else fill(step.input, known)
                # Only the run's own input may be content parts: what a model or tool gave stays text.
                given = given if given == flow.input else as_text(given)
                assert step.agent
                return partial(flow.agent, step.agent, given, history=step.history, retries=step.retries)
            case "tool":
                assert step.tool
                arguments = fill(step.arguments, known)
                return partial(flow.tool, step.tool, arguments, agent=step.agent, retries=step.retries)
            case "ask":
                return partial(flow.ask, as_text(fill(step.ask, known)))
            case "output":
                return partial(self._group, partial(_give, fill(step.output, known)))
            case "if":
                assert step.if_
                chosen = step.then if holds(step.if_, known) else step.else_
                return partial(self._group, partial(self._sequence, chosen, names, previous))
            case "for_each":
                body = partial(self._item, step, names)
                return partial(flow.for_each, _items(step, known), body, concurrency=step.concurrency)
            case "parallel":
                return partial(self._group, partial(self._parallel, step, names, previous))
            case "repeat":
                return partial(self._group, partial(self._repeat, step, names, previous))
            case _:
                return partial(self._group, partial(self._sequence, step.steps, names, previous))

    async def _group(self, body: Callable[[], Awaitable[Outcome]], **options: Any) -> Outcome:
        """A group whose stored value is that of the body's outcome."""
        is_output = False

        async def value() -> Any:
            nonlocal is_output
            outcome = await body()
            is_output = outcome.is_output
            return outcome.value

        return Outcome(await self._flow.group(value, **options), is_output)

    async def _item(self, step: Step, names: Names, item: Any) -> Any:
        return await self.value_of(step.steps, names.new_child({step.as_: item}), item)

    async def _parallel(self, step: Step, names: Names, previous: Any) -> Outcome:
        before, branches = dict(names), dict(labelled(step.parallel or []))

        async def branch(label: str) -> Any:
            own = ChainMap[str, Any]({}, before)  # It must not see how far the others have come.
            try:
                return (await self._step(branches[label], label, own, previous)).value
            finally:
                names.update(own.maps[0])

        values = await asyncio.gather(*map(branch, branches), return_exceptions=True)
        if errors := [value for value in values if isinstance(value, BaseException)]:
            raise next((error for error in errors if not isinstance(error, StepError)), None) or joined(
                [error for error in errors if isinstance(error, StepError)]
            )
        return Outcome(dict(zip(branches, values, strict=True)))

    async def _repeat(self, step: Step, names: Names, previous: Any) -> Outcome:
        assert step.repeat and step.at_most
        outcome, reads = Outcome(previous), names_in(step.until) if step.until else frozenset()
        for number in range(1, step.at_most + 1):
            body = partial(self._sequence, step.repeat, names, outcome.value)
            outcome = await self._group(body, name=f"round {number}")
            if outcome.is_output or reads & self._removed:
                return outcome
            if step.until and holds(step.until, await self._with_context(reads, f"round {number}", names)):
                return outcome
        if step.until and step.at_limit == "fail":
            raise InputError(
                f"`{step.until}` is still not true after {step.at_most} rounds. Resume with a higher "
                "`at_most`, or set `at_limit: continue` to go on with the last round's values."
            )
        return outcome

    async def _fall_back(self, steps: list[Step], names: Names, previous: Any, error: StepError) -> Any:
        return await self.value_of(steps, names.new_child({ERROR: str(error)}), previous)

    async def _with_context(self, reads: frozenset[str], label: str, names: Names) -> Names:
        """Tools change the context variables, so what a step read of them is journaled."""
        if CONTEXT not in reads:
            return names
        variables = await self._flow.call(self._variables, name=f"{CONTEXT} for {label}")
        return names.new_child({CONTEXT: variables})

    async def _variables(self) -> dict[str, Any]:
        return self._flow.context.variables


def _items(step: Step, known: Names) -> list[Any]:
    written = step.for_each
    items = evaluate(written, known) if isinstance(written, str) else fill(written, known)
    if not isinstance(items, list):
        found = "has no value" if items is None else f"is {as_text(items)[:60]!r}"
        raise InputError(f"`for_each` needs a list, and `{written}` {found}.")
    return items


async def _give(value: Any) -> Outcome:
    return Outcome(value, is_output=True)


async def _fail(error: Exception) -> None:
    raise error
