"""How often an agent finishes a task of several calls, beside a bare loop on the same model.

    python benchmarks/tasks.py --fields held-out --method retinue --results tasks.jsonl
    python benchmarks/tasks.py --fields held-out --method bare --results tasks.jsonl
    python benchmarks/tasks.py --llm '{base_url: "http://localhost:8080/v1"}' --label llama-server

A task is right if exactly the requested effects happened, and the answer holds the facts, no invented number
and no scaffolding. Each is appended to the results as it ends, and a later pass goes on from there.
Change the method by what the tuning fields show, and only report the held-out ones.
"""

import argparse
import asyncio
import functools
import json
import os
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from statistics import mean
from typing import Any

import yaml
from fields import HELD_OUT, TUNING, Field, Task

from retinue import Context, RunFailed, Team, ToolError
from retinue.config.schema import LLM, FunctionTool
from retinue.errors import ModelError
from retinue.models.base import Request, ToolSpec
from retinue.models.connect import open_model
from retinue.tools.functions import function_tool

MAX_STEPS = 8
SETTINGS = {"temperature": 0, "max_tokens": 200, "retries": 0, "timeout": 3000}
ROUTER = "Pass each request to the right specialist."
WRITER = "Writes and rewrites poems, adverts and speeches"
SCAFFOLDING = re.compile(r"</?tool_call>|</?think>|Result of \w+\(|\w\(\w+=|^\s*(>>>|User:|Needs:)", re.M)

Row = dict[str, Any]


def recorded(function: Callable[..., Any], calls: list[Row]) -> Callable[..., Any]:
    @functools.wraps(function)
    def record(**arguments: Any) -> Any:
        call = {"tool": function.__name__, "arguments": json.loads(json.dumps(arguments, default=str))}
        calls.append(call)
        try:
            call["result"] = function(**arguments)
        except ToolError as error:
            call["error"] = str(error)
            raise
        return call["result"]

    return record


class WithRetinue:
    def __init__(self, field: Field, llm: Row, calls: list[Row]) -> None:
        tools = {
            function.__name__: {
                "function": recorded(function, calls),
                "read_only": field.declares_read_only and function in field.reads,
            }
            for function in (*field.reads, *field.changes)
        }
        clerk = {"name": "clerk", "role": field.role, "system_prompt": field.instructions, "tools": [*tools]}
        router = {"name": "router", "system_prompt": ROUTER, "handoffs": ["clerk", "writer"]}
        shared = {"llm": llm, "tools": tools, "limits": {"steps": MAX_STEPS, "seconds": 3000}}
        self._alone = Team(agents=[clerk], **shared)
        self._routed = Team(agents=[router, clerk, {"name": "writer", "role": WRITER}], **shared)

    async def answer(self, turns: list[str], *, routed: bool) -> str:
        team, session = self._routed if routed else self._alone, os.urandom(8).hex()
        return [str((await team.run(turn, session=session)).output) for turn in turns][-1]


class BareLoop:
    """Sends `tools`, runs what comes back, and repeats.

    SmolLM3's template drops `tool_calls` from the history, so past calls are kept as the text it wrote.
    """

    def __init__(self, field: Field, llm: Row, calls: list[Row]) -> None:
        unthinking = {"chat_template_kwargs": {"enable_thinking": False}}
        self._model = open_model(LLM(**llm, tool_calling="native", extra_body=unthinking))
        self._field = field
        self._tools = {
            function.__name__: function_tool(
                function.__name__, FunctionTool(function=recorded(function, calls))
            )
            for function in (*field.reads, *field.changes)
        }

    async def answer(self, turns: list[str], *, routed: bool) -> str:
        history: list[Row] = []
        agent = "router" if routed else "clerk"
        for turn in turns:
            history.append({"role": "user", "content": turn})
            for _ in range(MAX_STEPS):
                instructions, tools = self._agents()[agent]
                reply = await self._model.complete(
                    Request([{"role": "system", "content": instructions}, *history], tools)
                )
                written = (
                    json.dumps({"name": call.name, "arguments": call.arguments}) for call in reply.calls
                )
                text = "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in written) or reply.text
                history.append({"role": "assistant", "content": text})
                if not reply.calls:
                    break
                for call in reply.calls:
                    if (target := call.name.removeprefix("transfer_to_")) in self._agents():
                        agent, result = target, f"The conversation is now with {target}."
                    else:
                        result = await self._run(call.name, call.arguments)
                    history.append({"role": "user", "content": result})  # As its template shows a result.
            else:
                raise ModelError(f"No answer in {MAX_STEPS} steps.")
        return reply.text

    def _agents(self) -> dict[str, tuple[str, list[ToolSpec]]]:
        nothing = {"type": "object", "properties": {}}
        roles = {"clerk": self._field.role, "writer": WRITER}
        return {
            "router": (
                ROUTER,
                [ToolSpec(f"transfer_to_{name}", role, nothing) for name, role in roles.items()],
            ),
            "clerk": (self._field.instructions, [tool.spec for tool in self._tools.values()]),
            "writer": (WRITER, []),
        }

    async def _run(self, name: str, arguments: Row) -> str:
        if name not in self._tools:
            return f"Error: there is no tool {name}."
        try:
            result = await self._tools[name].run(arguments, Context())
        except ToolError as error:
            return f"Error: {error}"
        return result if isinstance(result, str) else json.dumps(result)


METHODS = {"retinue": WithRetinue, "bare": BareLoop}


def faults(field: Field, task: Task, answer: str, calls: list[Row]) -> list[str]:
    changing = {function.__name__ for function in field.changes}
    effects = [call for call in calls if call["tool"] in changing and "result" in call]
    found = []
    for function, wanted in task.effects:
        if made := next((call for call in effects if is_effect(call, function.__name__, wanted)), None):
            effects.remove(made)
        else:
            found.append("missing effect")
    known = numbers(f"{task.turns} {calls}")
    claims = re.sub("|".join([*task.facts, r"^\d+\. "]), " ", answer, flags=re.I | re.M)
    checks = {
        "unasked effect": effects,
        "missing fact": not all(re.search(fact, answer, re.I) for fact in task.facts),
        "refusal": task.never and re.search(task.never, answer, re.I),
        "invented number": task.kind != "no call" and (numbers(claims) & numbers(answer)) - known - {1, 2},
        "scaffolding": SCAFFOLDING.search("\n".join([answer, *(str(call["arguments"]) for call in calls)])),
    }
    return found + [name for name, failed in checks.items() if failed]


def is_effect(call: Row, tool: str, wanted: Row) -> bool:
    given = call["arguments"]
    return call["tool"] == tool and all(
        re.search(value, str(given.get(key)), re.I) if isinstance(value, str) else given.get(key) == value
        for key, value in wanted.items()
    )


def numbers(text: str) -> set[float]:
    return {float(number) for number in re.findall(r"\d+(?:\.\d+)?", re.sub(r"(?<=\d),(?=\d{3})", "", text))}


class CpuClock:
    """CPU time of this process's children, or of the server, which load changes little. Linux only."""

    def __init__(self, server: int | None) -> None:
        self._server, self._read = server, 0.0
        self.lap()

    def lap(self) -> float:
        """Seconds since the last lap. Where tasks overlap, only the mean of their laps says anything."""
        ticks, before = 0, self._read
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                if int(fields[1]) == os.getpid() or int(stat.parent.name) == self._server:
                    ticks += int(fields[11]) + int(fields[12])
        self._read = ticks / os.sysconf("SC_CLK_TCK")
        return self._read - before


async def measure_all(options: argparse.Namespace, done: set[str]) -> None:
    groups = {"tuning": TUNING, "held-out": HELD_OUT}
    clock, places = CpuClock(options.server_pid), asyncio.Semaphore(options.parallel)

    async def in_turn(name: str) -> None:
        async with places:
            await measure(name, options, done, clock)

    await asyncio.gather(*(in_turn(name) for group in options.fields for name in groups.get(group, [group])))


async def measure(name: str, options: argparse.Namespace, done: set[str], clock: CpuClock) -> None:
    field: Field = import_module(f"fields.{name}").FIELD
    calls: list[Row] = []
    method = METHODS[options.method](field, SETTINGS | options.llm, calls)
    # The handoff goes last, so that the router's prompt does not push the clerk's out of the server's cache.
    for number, task in sorted(enumerate(field.tasks), key=lambda each: each[1].kind == "handoff"):
        key = f"{name}-{number}"
        if key in done or not re.search(options.only, key):
            continue
        calls.clear()
        began = time.monotonic()
        turns = [task.turns] if isinstance(task.turns, str) else list(task.turns)
        try:
            answer, failure = await method.answer(turns, routed=task.kind == "handoff"), []
        except (RunFailed, ModelError) as error:
            answer, failure = "", [f"failed: {error}"]
        row = {
            "label": options.label,
            "task": key,
            "kind": task.kind,
            "several": task.calls > 1,
            "faults": failure + faults(field, task, answer, calls),
            "answer": answer,
            "calls": calls,
            "seconds": time.monotonic() - began,
            "cpu_seconds": clock.lap(),
        }
        with options.results.open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)


def report(rows: list[Row]) -> None:
    print(
        "| Run | Fields | Right | Of several calls | Unasked effects | Invented numbers | Seconds | CPU s |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for label in dict.fromkeys(row["label"] for row in rows):
        for group, names in (("tuning", TUNING), ("held out", HELD_OUT)):
            if not (own := [row for row in rows if row["label"] == label and row["task"].startswith(names)]):
                continue
            several = [row for row in own if row["several"]]
            right = (f"{sum(not row['faults'] for row in part)} of {len(part)}" for part in (own, several))
            wrong = (
                sum(fault in row["faults"] for row in own) for fault in ("unasked effect", "invented number")
            )
            times = (f"{mean(row[key] for row in own):.1f}" for key in ("seconds", "cpu_seconds"))
            print("|", " | ".join(map(str, (label, group, *right, *wrong, *times))), "|")


def read_lines(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--fields",
        nargs="*",
        default=["held-out"],
        help="names, tuning or held-out; none only prints the table",
    )
    parser.add_argument("--only", default="", help="a pattern for tasks, such as 'shop-[23]$'")
    parser.add_argument("--method", choices=METHODS, default="retinue")
    parser.add_argument("--llm", type=yaml.safe_load, default={}, help="an `llm` section, as YAML")
    parser.add_argument("--server-pid", type=int, help="the model server's process, to count its CPU time")
    parser.add_argument("--parallel", type=int, default=1, help="how many fields to work on at once")
    parser.add_argument("--label", help="names this run in the results; the method by default")
    parser.add_argument("--results", type=Path, default=Path("tasks-results.jsonl"))
    options = parser.parse_args()
    options.label = options.label or options.method
    options.results.touch()
    done = {row["task"] for row in read_lines(options.results) if row["label"] == options.label}
    with tempfile.TemporaryDirectory() as os.environ["RETINUE_HOME"]:
        asyncio.run(measure_all(options, done))
    report(read_lines(options.results))


if __name__ == "__main__":
    main()
