"""How well a small model makes single calls, beside plain tool calling on the same model.

    python benchmarks/calls.py CASES.jsonl --method retinue --count 100 --results calls.jsonl

Each case is appended to the results as it ends. A pass stops after --seconds; run it again to go on.
A case is {"id", "category", "query", "tools", "answers"}, as in BFCL; no answers means no call is right.
"""

import argparse
import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import mean
from typing import Any

import jsonschema_rs
import yaml
from bfcl import is_right
from tasks import CpuClock

from retinue.config.schema.llm import LLM
from retinue.errors import ModelError
from retinue.models.base import Model, Request, ToolSpec
from retinue.models.connect import open_model

Case = dict[str, Any]
Calls = list[dict[str, Any]] | None
"""None for a call that cannot be read."""
Method = Callable[[Case], Awaitable[Calls]]

SETTINGS = {"temperature": 0, "max_tokens": 160, "thinking": False}
WARM_UP = {
    "query": "Ring it.",
    "tools": [{"name": "ring", "description": "Ring the bell.", "parameters": {}}],
}


def by_request(model: Model) -> Method:
    async def ask(case: Case) -> Calls:
        tools = [ToolSpec(**tool) for tool in case["tools"]]
        try:
            reply = await model.complete(Request([{"role": "user", "content": case["query"]}], tools))
        except ModelError:
            return None
        return [{"name": call.name, "arguments": call.arguments} for call in reply.calls]

    return ask


METHODS = {"retinue": "stepwise", "plain": "native"}


def is_valid(case: Case, calls: Calls) -> bool:
    schemas = {tool["name"]: tool["parameters"] for tool in case["tools"]}
    return calls is not None and all(
        call["name"] in schemas and jsonschema_rs.is_valid(schemas[call["name"]], call["arguments"])
        for call in calls
    )


async def measure(cases: list[Case], options: argparse.Namespace) -> None:
    deadline, method = time.monotonic() + options.seconds, options.method
    ask = by_request(open_model(LLM(**SETTINGS | options.llm, tool_calling=METHODS[method])))
    await ask(WARM_UP)  # Every method starts with the fixed part of its prompt in the cache.
    clock = CpuClock(options.server_pid)
    for case in cases:
        if time.monotonic() > deadline:
            break
        began = time.monotonic()
        calls = await ask(case)
        row = {
            "method": method,
            "id": case["id"],
            "calls": calls,
            "seconds": time.monotonic() - began,
            "cpu_seconds": clock.lap(),
        }
        with options.results.open("a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)


def report(cases: list[Case], rows: list[dict[str, Any]]) -> None:
    print("| Method | Right | A call is right | No call is right | Valid first attempts | Seconds | CPU s |")
    print("|---|---|---|---|---|---|---|")
    for method in METHODS:
        by_id = {row["id"]: row for row in rows if row["method"] == method}
        done = [(case, by_id[case["id"]]) for case in cases if case["id"] in by_id]
        if not done:
            continue
        right = [(bool(case["answers"]), is_right(case, row["calls"] or [])) for case, row in done]
        shares = (
            [ok for _, ok in right],
            [ok for needs_call, ok in right if needs_call],
            [ok for needs_call, ok in right if not needs_call],
            [is_valid(case, row["calls"]) for case, row in done if row["calls"] != []],
        )
        times = (f"{mean(row[key] for _, row in done):.1f}" for key in ("seconds", "cpu_seconds"))
        print("|", " | ".join((method, *(f"{sum(share)} of {len(share)}" for share in shares), *times)), "|")


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--method", choices=METHODS, default="retinue")
    parser.add_argument("--llm", type=yaml.safe_load, default={}, help="an `llm` section, as YAML")
    parser.add_argument("--server-pid", type=int, help="the model server's process, to count its CPU time")
    parser.add_argument("--start", type=int, default=0)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--results", type=Path, default=Path("calls-results.jsonl"))
    parser.add_argument("--seconds", type=float, default=150, help="0 only prints the table")
    options = parser.parse_args()
    cases = read_lines(options.cases)[options.start : options.start + options.count]
    options.results.touch()
    done = {row["id"] for row in read_lines(options.results) if row["method"] == options.method}
    if options.seconds and (left := [case for case in cases if case["id"] not in done]):
        asyncio.run(measure(left, options))
    report(cases, read_lines(options.results))


if __name__ == "__main__":
    main()
