"""A run's life is the same from Python, the command line, the console, `serve` and workers."""

import asyncio
import subprocess
from contextlib import AsyncExitStack, aclosing
from pathlib import Path

import pytest

from retinue import RetinueError, Team
from retinue.config.load import load_team
from retinue.journal import events as ev
from retinue.journal.open import open_store
from retinue.journal.store import RunFilter
from retinue.run.service import RunService
from retinue.serve.server import open_server
from retinue.serve.versions import Source
from retinue.testing import call
from tests.support import RETINUE, retinue, write_team
from tests.support.cluster import working
from tests.support.services import ask
from tests.support.serving import Client, Held, until

KEY = "sk-0123456789abcdef"
TOOLS = """
import asyncio
from pathlib import Path
from retinue import Context

def pay(amount: int) -> str:
    with open("payments", "a") as payments:
        print(amount, file=payments)
    return "paid"

async def add(item: str, context: Context) -> str:
    basket = context.get("basket", [])
    await asyncio.sleep(0.1)
    context["basket"] = [*basket, item]
    return context.deps

def deps_for(user):
    return f"for {user}"
"""


class Python:
    def __init__(self, file):
        self.team = Team.load(file)

    async def start(self, input, **keys):
        return await self.team.start(input, **keys)

    async def cancel(self, run_id):
        await self.team.cancel(run_id)

    async def approve(self, run_id, call, result=None):
        """Whether the approval was accepted. If so, the run goes on."""
        try:
            await self.team.approve(run_id, call, result=result)
        except RetinueError:
            return False
        await self.team.resume(run_id)
        return True


class CommandLine:
    def __init__(self, file, store):
        self.file, self.store, self.processes = file, store, []

    async def start(self, input, session=None):
        command = [*RETINUE, "run", self.file, input, *(["--session", session] if session else [])]
        self.processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        while not (found := await self.store.runs(RunFilter(text=input))):
            await asyncio.sleep(0.02)
        return found[0].run_id

    async def cancel(self, run_id):
        assert (await asyncio.to_thread(retinue, "cancel", run_id)).returncode == 0

    async def approve(self, run_id, call, result=None):
        given = ["--result", result] if result else []
        if (await asyncio.to_thread(retinue, "approve", run_id, "--call", call, *given)).returncode:
            return False
        return (await asyncio.to_thread(retinue, "resume", run_id)).returncode == 0

    async def aclose(self):
        for process in self.processes:
            await asyncio.to_thread(process.wait, 30)


class Console(Python):
    """Acts on runs that another process has started."""

    def __init__(self, file, console):
        super().__init__(file)
        self.url, self.headers = console.url, {"x-console-token": console.token}

    async def post(self, action, **body):
        return await ask("POST", f"{self.url}api/{action}", headers=self.headers, json=body)

    async def cancel(self, run_id):
        assert (await self.post("cancel", id=run_id)).ok

    async def approve(self, run_id, call, result=None):
        return (await self.post("decide", id=run_id, call=call, approved=True, result=result)).ok


class Served(Client):
    async def start(self, input, **keys):
        return (await super().start(input, **keys))["run_id"]

    async def cancel(self, run_id):
        assert (await self.post(f"/v1/runs/{run_id}/cancel")).ok

    async def approve(self, run_id, call, result=None):
        return (await self.post(f"/v1/runs/{run_id}/approve", call=call, result=result)).ok


@pytest.fixture
def cluster(request):
    """The team's keys for workers, if the test is of those."""
    if request.node.callspec.params["front"] != "workers":
        return {}
    url, broker = request.getfixturevalue("postgres_url"), request.getfixturevalue("nats_server")
    return {"database": {"url": url}, "broker": {"url": broker.url}}


@pytest.fixture(params=["python", "command line", "console", "serve", "workers"])
async def front(request, cluster, model_server, start_console):
    Path("tools.py").write_text(TOOLS)
    file = write_team(
        llm=model_server.llm | {"api_key": KEY},
        deps="tools.py:deps_for",
        tools={
            "pay": "tools.py:pay",
            "refund": {"function": "tools.py:pay", "approval": True},
            "add": "tools.py:add",
        },
        agents=[
            {"name": "clerk", "system_prompt": "Sell.", "tools": ["refund", "add"], "delegates": ["cashier"]},
            {"name": "cashier", "system_prompt": "Pay.", "tools": ["pay", "refund"]},
        ],
        **cluster,
    )
    async with AsyncExitStack() as opened:
        store = await opened.enter_async_context(aclosing(open_store(load_team(file).config.database)))
        if request.param == "python":
            front = Python(file)
        elif request.param == "command line":
            front = await opened.enter_async_context(aclosing(CommandLine(file, store)))
        elif request.param == "console":
            front = Console(file, start_console())
        else:
            front = Served((await opened.enter_async_context(open_server(Source(file)))).address)
        if cluster:
            await opened.enter_async_context(working(load_team(file)))
        front.journal = RunService(store)
        yield front


def payments():
    return Path("payments").read_text().split() if Path("payments").exists() else []


async def stopped(front, run_id):
    return await asyncio.wait_for(front.journal.result(run_id), 60)


async def test_after_a_cancel_no_tool_starts_and_a_hung_call_is_dropped(front, model_server):
    held = Held([call("pay", amount=5), call("refund", amount=6)])
    model_server.script(call("ask_cashier", request="Pay."), held, "next")
    run_id = await front.start("first", session="s")
    await held.reached()
    await front.cancel(run_id)
    assert (await front.journal.read(run_id)).status == "cancelled"
    assert (await stopped(front, await front.start("second", session="s"))).output == "next"
    held.release()
    await asyncio.sleep(0.2)
    events = await front.journal.store.events(run_id)
    assert not payments() and not any(isinstance(event, ev.CallWaiting) for event in events)
    assert events[-1].status == "cancelled"


async def test_a_cancelled_run_cannot_be_approved(front, model_server):
    model_server.script(call("refund", amount=5))
    waiting = await stopped(front, await front.start("refund"))
    await front.cancel(waiting.run_id)
    assert not await front.approve(waiting.run_id, waiting.pending[0].call)
    assert (await front.journal.read(waiting.run_id)).pending == payments() == []


async def test_turns_take_turns_and_see_one_that_waits(front, model_server):
    def reply(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return last["content"]
        return call("refund", amount=5) if last["content"] == "money" else call("add", item=last["content"])

    model_server.otherwise = reply
    waiting = await stopped(front, await front.start("money", session="s"))
    both = await asyncio.gather(front.start("tea", session="s"), front.start("milk", session="s"))
    results = [await stopped(front, run_id) for run_id in both]
    assert [result.output for result in results] == ["for None"] * 2
    assert "waits for a person's decision" in str(model_server.requests[-1]["messages"])
    prompts = [(await front.journal.read(run_id)).context for run_id in both]

    assert await front.approve(waiting.run_id, waiting.pending[0].call, f"paid with {KEY}")
    await until(lambda: len(model_server.requests) == 6)
    approved = await stopped(front, waiting.run_id)
    assert sorted(approved.context["basket"]) == ["milk", "tea"]
    assert approved.output == "paid with [secret]"
    assert KEY not in str(await front.journal.store.events(waiting.run_id))
    assert [(await front.journal.read(run_id)).context for run_id in both] == prompts
    assert not await front.approve(waiting.run_id, waiting.pending[0].call)
