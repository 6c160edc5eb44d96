"""A served team for tests, in this process or in its own."""

import asyncio
import json
import subprocess
import threading
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest

from retinue.net import http
from retinue.run.capabilities.services import tokens_for
from retinue.serve.server import open_server
from retinue.serve.versions import Source
from tests.support import RETINUE, write_team
from tests.support.services import ask

TOOLS = """
from pathlib import Path

def look_up(word: str) -> str:
    return f"internal note on {word}"

def pay(amount: int) -> str:
    with (Path(__file__).parent / "payments").open("a") as payments:
        payments.write(f"{amount}\\n")
    return "paid"
"""


class Client:
    def __init__(self, url, token=None, server=None):
        self.url, self.token, self.server = url, token, server

    async def get(self, path, **request):
        return await ask("GET", self.url + path, self.token, **request)

    async def post(self, path, headers=None, **body):
        return await ask("POST", self.url + path, self.token, headers, json=body)

    async def start(self, input="Hello", **body):
        response = await self.post("/v1/runs", input=input, **body)
        assert response.ok, response.value
        return response.value

    async def run(self, input="Hello", **body):
        return await self.start(input, wait=True, **body)

    async def ended(self, run):
        return (await self.get(f"/v1/runs/{run['run_id']}?wait=true")).value

    async def status(self, run):
        return (await self.get(f"/v1/runs/{run['run_id']}")).value["status"]

    async def follow(self, run, after=None):
        """Yields each event, with the frame's id as `id`."""
        headers = {"Authorization": f"Bearer {self.token}"} | ({"Last-Event-ID": str(after)} if after else {})
        async with (await http()).get(
            f"{self.url}/v1/runs/{run['run_id']}/events", headers=headers
        ) as stream:
            while block := await stream.content.readuntil(b"\n\n"):
                fields = dict(line.split(": ", 1) for line in block.decode().strip().split("\n"))
                if "data" in fields:
                    yield json.loads(fields["data"]) | {"id": fields.get("id")}

    async def events(self, run, after=None):
        return [event async for event in self.follow(run, after)]

    async def as_caller(self, name):
        return Client(self.url, await tokens_for(self.server.gateway.config).own(name), self.server)


class Held:
    """A scripted reply that the model gives only once the test lets it."""

    def __init__(self, reply="done"):
        self._reply = reply
        self.asked = []
        self._released = threading.Event()

    def __call__(self, body):
        self.asked.append(body)
        self._released.wait(60)
        return self._reply(body) if callable(self._reply) else self._reply

    async def reached(self, times=1):
        await until(lambda: len(self.asked) >= times)

    def release(self):
        self._released.set()


async def until(condition):
    async with asyncio.timeout(60):
        while not (await met if asyncio.iscoroutine(met := condition()) else met):
            await asyncio.sleep(0.01)


def shop(llm, folder=".", agent=None, **keys):
    """Writes a team whose clerk can look things up, and pay with approval."""
    Path(folder).mkdir(exist_ok=True)
    if not (tools := Path(folder, "tools.py")).exists():
        tools.write_text(TOOLS)
    clerk = {
        "name": "clerk",
        "role": "Sells",
        "system_prompt": "Secret instructions.",
        "tools": ["look_up", "pay"],
    }
    tools = {"look_up": "tools.py:look_up", "pay": {"function": "tools.py:pay", "approval": True}}
    team = {"name": "shop", "llm": llm, "tools": tools, "agents": [clerk | (agent or {})]}
    return write_team(folder, **team | keys)


def payments():
    return Path("payments").read_text().split() if Path("payments").exists() else []


def echo(body):
    return "heard " + " | ".join(
        message["content"] for message in body["messages"] if message["role"] == "user"
    )


@pytest.fixture
async def serve(model_server):
    """`await serve(**keys)` serves the shop, with these keys in its team file, and gives a `Client`."""
    async with AsyncExitStack() as servers:

        async def start(*, overlays=(), port=0, **keys):
            source = Source(shop(model_server.llm, **keys), overlays)
            server = await servers.enter_async_context(open_server(source, port=port))
            return Client(server.address, server=server)

        yield start


@contextmanager
def serving(team, *arguments, **options):
    """The command itself, as a process and a `Client`."""
    command = [*RETINUE, "serve", str(team), "--port", "0", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield process, Client(line.split(" at ")[1].strip())
        finally:
            process.kill()
