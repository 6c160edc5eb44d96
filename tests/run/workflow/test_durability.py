"""Seeded random workflows, stopped at every point and resumed, against a plain interpreter."""

import asyncio
import json
import random
import signal
import zlib
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from retinue import ModelError, RunFailed, StepError, ToolError
from retinue.config.schema import Database
from retinue.journal import events as ev
from retinue.journal.open import open_store
from retinue.journal.store import Lease
from tests.support import retinue, write_team
from tests.support.workflows import Echo, events_of, team_of


def answer(who, given):
    """Short, different for each request, and now and then a failure."""
    text = given if isinstance(given, str) else json.dumps(given)
    number = zlib.crc32(f"{who} {text}".encode())
    if number % 9 == 0:
        raise ModelError("down") if who == "a" else ToolError("down")
    return f"{who}{number % 1000}"


def random_steps(dice, numbers, names, depth=0):
    """Adds the names that it defines to `names`."""
    steps = []
    for _ in range(dice.randint(1, 3)):
        kinds = ["agent", "tool", "ask"] if depth == 2 else ["agent", "tool", "if", "each", "both", "repeat"]
        name, read = f"s{next(numbers)}", dice.choice(names)
        template = f"{name} {{{{ {read} }}}}"

        def inner(*more):
            return random_steps(dice, numbers, [*names, *more], depth + 1)

        match dice.choice(kinds):
            case "agent":
                step = {"agent": "a"} | dice.choice([{}, {"input": template}])
            case "tool":
                step = {"tool": dice.choice(["t", "guarded"]), "arguments": {"text": template}}
            case "ask":
                step = {"ask": template}
            case "if":
                step = {"if": f"{read}|length is odd", "then": inner(), "else": inner()}
            case "each":
                step = {"for_each": ["p", "q"], "concurrency": dice.randint(1, 2), "steps": inner("item")}
            case "both":
                step = {"parallel": [{"name": f"s{next(numbers)}", "steps": inner()} for _ in range(2)]}
            case "repeat":
                step = {"repeat": inner(), "at_most": 2}
        if dice.random() < 0.7:
            step["fallback"] = [{"output": f"instead of {name}"}]
        steps.append(step | {"name": name})
        names.append(name)
    return steps


class Plain:
    """The meaning of a workflow, with no journal. Given a `Workflow`, it is that workflow in Python."""

    def __init__(self, flow=None):
        self.flow, self.calls = flow, Counter()

    async def steps(self, steps, names, value):
        for step in steps:
            try:
                value = await self.step(step, names, value)
            except StepError:
                if "fallback" not in step:
                    raise
                value = step["fallback"][0]["output"]
            names[step["name"]] = value
        return value

    async def step(self, step, names, previous):
        def filled(template):
            start, _, name, _ = template.split()
            return f"{start} {names[name] if isinstance(names[name], str) else json.dumps(names[name])}"

        match step:
            case {"tool": tool, "arguments": {"text": template}}:
                return await self.call(tool, filled(template))
            case {"agent": agent}:
                return await self.call(agent, filled(step["input"]) if "input" in step else previous)
            case {"ask": template}:
                return await self.flow.ask(filled(template)) if self.flow else "yes"
            case {"if": test}:
                is_odd = len(names[test.partition("|")[0]]) % 2
                return await self.steps(step["then" if is_odd else "else"], names, previous)
            case {"for_each": items}:
                return await self.all(self.steps(step["steps"], names | {"item": x}, x) for x in items)
            case {"parallel": branches}:
                values = await self.all(self.steps(b["steps"], dict(names), previous) for b in branches)
                return {branch["name"]: value for branch, value in zip(branches, values, strict=True)}
            case {"repeat": body}:
                return await self.steps(body, names, await self.steps(body, names, previous))

    async def all(self, branches):
        values = await asyncio.gather(*branches, return_exceptions=True)
        for error in (value for value in values if isinstance(value, BaseException)):
            raise error
        return values

    async def call(self, who, given):
        if self.flow:
            return await (self.flow.agent(who, given) if who == "a" else self.flow.tool(who, {"text": given}))
        self.calls[who, given if isinstance(given, str) else json.dumps(given)] += 1
        try:
            return answer(who, given)
        except (ModelError, ToolError):
            raise StepError("down") from None


def finished_calls(events):
    """The model and tool calls whose outcome is among these events."""
    asked, finished = {}, Counter()
    for event in events:
        match event:
            case ev.TurnBegan(agent="a"):
                asked[event.step] = "a", event.messages[0]["content"]
            case ev.CallStarted():
                asked[event.step] = event.tool, event.arguments["text"]
            case ev.ModelReplied() | ev.CallEnded() | ev.StepFailed() if event.step in asked:
                finished[asked.pop(event.step)] += 1
    return finished


async def to_the_end(team, work):
    try:
        while (result := await work).pending:
            asked = result.pending[-1]
            await team.approve(
                result.run_id, asked.call, result="yes" if asked.reason == "question" else None
            )
            work = team.resume(result.run_id)
    except RunFailed as failure:
        result = failure.result
        assert "down" in result.error
    return result


@pytest.mark.parametrize("form", ["yaml", "python"])
@pytest.mark.parametrize("seed", range(8))
async def test_a_run_resumed_from_any_event_does_exactly_what_is_left(seed, form):
    dice, calls = random.Random(seed), Counter()
    steps = random_steps(dice, count(), ["input"])
    try:
        expected = await (plain := Plain()).steps(steps, {"input": "in"}, "in")
    except StepError:
        expected = None

    def worker(who):
        async def work(text):
            calls[who, text] += 1
            for _ in range(dice.randrange(8)):  # so that branches finish in another order each time
                await asyncio.sleep(0)
            return answer(who, text)

        return work

    async def main(flow):
        return await Plain(flow).steps(steps, {"input": "in"}, "in")

    tools = {"t": {"function": worker("t")}, "guarded": {"function": worker("guarded"), "approval": True}}
    team = team_of(steps if form == "yaml" else main, Echo(a=worker("a")), "a", tools=tools)
    whole = await to_the_end(team, team.run("in"))
    assert (whole.output, calls) == (expected, plain.calls)

    store, events = open_store(Database()), await events_of(whole.run_id)
    end = next((e.seq - 1 for e in events if isinstance(e, ev.StepReopened)), len(events) - 1)
    for cut in sorted(dice.sample(range(1, end + 1), min(end, 6))):
        lease = Lease(f"cut-{cut}")
        await store.append(lease, [replace(events[0], run_id=lease.run_id), *events[1:cut]])
        await store.release(lease)
        calls.clear()
        resumed = await to_the_end(team, team.resume(lease.run_id))
        assert (resumed.output, calls) == (expected, plain.calls - finished_calls(events[:cut]))


TOOLS = """
import os, signal

def save(text: str):
    with open("saved", "a") as file:
        print(text, file=file)

def die(text: str):
    if text == "b" and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_process_is_resumed(model_server):
    model_server.otherwise = lambda body: body["messages"][-1]["content"].upper()
    Path("tools.py").write_text(TOOLS)
    body = [{"name": "loud", "agent": "a"}, {"tool": "save", "arguments": {"text": "{{ loud }}"}}]
    body += [{"tool": "die", "arguments": {"text": "{{ item }}"}}, {"output": "{{ loud }}"}]
    team = write_team(
        llm=model_server.llm,
        agents=[{"name": "a"}],
        tools={"save": "tools.py:save", "die": {"function": "tools.py:die", "idempotent": True}},
        workflow=[{"for_each": ["a", "b", "c"], "concurrency": 1, "steps": body}],
    )
    assert retinue("run", team, "go").returncode == -signal.SIGKILL
    (killed,) = json.loads(retinue("runs", "--json").stdout)
    assert json.loads(retinue("resume", killed["run_id"]).stdout) == ["A", "B", "C"]
    assert (Path("saved").read_text().split(), len(model_server.requests)) == (["A", "B", "C"], 3)
