"""The real server, with a model too small to be right: only the form of its replies is checked."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from importlib.util import find_spec
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from retinue.config.schema.llm import LLM
from retinue.errors import ModelError, PromptTooLong
from retinue.models.base import Request, ToolSpec
from retinue.models.embedded import open_embedded, prompt_cache, server
from retinue.models.embedded.weights import find_weights
from retinue.models.stepwise import similarity
from tests.support import ROOT, needs, retinue

needs(find_spec("xllamacpp"), "the `local` extra")

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
ASKED = [{"role": "user", "content": "Switch the lamp in the hall on."}]


class Lamp(BaseModel):
    room: Literal["hall", "cellar"]
    brightness: int = Field(ge=0, le=9)


class Switch(BaseModel):
    lamp: Lamp
    on: bool


@pytest.fixture(autouse=True, scope="module")
def weights():
    try:
        find_weights(TINY)
    except ModelError as error:
        needs(False, f"{TINY} from the hub ({error})")


def tiny(**settings):
    return open_embedded(LLM(**{"embedded": TINY, "max_tokens": 80, "temperature": 0} | settings))


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(url.rpartition(":")[2]))) == 0


def test_the_studio_runs_on_it():
    settings = ["--set", f"llm.embedded={TINY}"]
    for name in ("brainstormer", "editor", "programmer"):
        settings += [
            "--set",
            f"agents.{name}.llm.max_tokens=12",
            "--set",
            f"agents.{name}.llm.function_call=none",
        ]
    done = retinue("run", ROOT / "examples/studio", "Fix my spelling: helo", "--json", *settings, timeout=170)
    result = json.loads(done.stdout)
    assert result["status"] == "completed", done.stderr
    assert result["agent"] != "router"
    assert result["output"]


async def test_forced_calls_and_structured_answers_fit_their_schemas():
    model, schema = tiny(), Switch.model_json_schema()
    called = await model.complete(
        Request(ASKED, [ToolSpec("lamp.switch", "Switch a lamp.", schema)], "required")
    )
    answered = await model.complete(Request(ASKED, output_schema=schema))
    assert [call.name for call in called.calls] == ["lamp.switch"]
    Switch.model_validate(called.calls[0].arguments, strict=True)
    Switch.model_validate_json(answered.text, strict=True)


@pytest.fixture
async def states(tmp_path, monkeypatch):
    """The server's folder of saved prompts, in a cache of the test's own."""
    weights = find_weights(TINY)
    monkeypatch.setenv("RETINUE_CACHE", str(tmp_path))
    monkeypatch.setattr(similarity, "embedder_fault", lambda: "none here")
    monkeypatch.setattr(server, "find_weights", lambda name: weights)
    monkeypatch.setattr(server, "_servers", {})
    return (await tiny().prepare()).states


async def route_afresh(role="Switches lamps"):
    """As a new process does it: with a new router, and another prompt in the server."""
    await tiny(max_tokens=1).complete(Request(ASKED))
    agents = {"porter": role, "cook": "Makes meals"}
    handoffs = [ToolSpec(f"transfer_to_{name}", duty, {}, is_handoff=True) for name, duty in agents.items()]
    return await tiny(tool_calling="constrained").complete(Request(ASKED, handoffs, "required"))


async def test_a_later_process_does_not_read_the_menu_again(states):
    first = await route_afresh()
    process = (await tiny().prepare()).process
    process.kill()
    process.wait()
    later = await route_afresh()
    assert later.calls == first.calls
    assert later.input_tokens < first.input_tokens / 2
    assert later.cached_tokens > later.input_tokens / 2


@pytest.mark.parametrize("part", ["*.state", "*.json"])
async def test_a_damaged_state_is_made_again(states, part):
    first = await route_afresh()
    [path] = states.glob(part)
    (await tiny().prepare()).loaded.clear()
    size = path.stat().st_size
    path.write_bytes(path.read_bytes()[: size // 2])
    assert (await route_afresh()).calls == first.calls
    assert path.stat().st_size > size * 0.75


async def test_only_the_latest_states_are_kept(states, monkeypatch):
    monkeypatch.setattr(prompt_cache, "MAX_KEPT", 2)
    for number in range(prompt_cache.MAX_KEPT + 1):
        await route_afresh(f"Switches lamp {number}")
    assert len(list(states.iterdir())) == 2 * prompt_cache.MAX_KEPT


async def test_a_request_that_came_between_is_not_kept(states, monkeypatch):
    running = await tiny().prepare()
    send = running.request

    async def with_another_between(method, path, body):
        if "action=save" in path:
            other = {"prompt": "A private request.", "n_predict": 1, "id_slot": int(path.split("/")[2][0])}
            await send("POST", "/completion", other)
        return await send(method, path, body)

    monkeypatch.setattr(running, "request", with_another_between)
    await prompt_cache.DiskPromptCache(running).save("A menu of many agents and their roles.", [0.5])
    assert not list(states.iterdir())


async def test_a_short_request_does_not_wait_for_a_long_one():
    started = asyncio.Event()
    endless = Request(ASKED, on_text=lambda _: started.set(), extra={"ignore_eos": True})
    long = asyncio.create_task(tiny(max_tokens=4000).complete(endless))
    await started.wait()
    await tiny(max_tokens=1).complete(Request([{"role": "user", "content": "Hi"}]))
    assert not long.done()
    long.cancel()


def test_agents_and_event_loops_share_one_server_which_needs_its_key():
    first, second = asyncio.run(tiny().prepare()), asyncio.run(tiny(temperature=1).prepare())
    assert first is second
    assert first.url.startswith("http://127.0.0.1:")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{first.url}/v1/chat/completions", b"{}")


async def test_a_server_that_died_is_started_again():
    model = tiny(max_tokens=4)
    process = (await model.prepare()).process
    process.kill()
    process.wait()
    pieces = []
    reply = await model.complete(Request(ASKED, on_text=pieces.append))
    assert "".join(pieces) == reply.text != ""


async def test_a_prompt_past_the_window_is_refused():
    with pytest.raises(PromptTooLong):
        await tiny().complete(Request([{"role": "user", "content": "word " * 10_000}]))


async def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(ModelError, match=r"cannot load .*cut\.gguf"):
        await tiny(embedded=str(tmp_path / "cut.gguf")).prepare()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_server_ends_with_its_program(ending):
    program = (
        "import asyncio, signal, time; from retinue.models.embedded.server import running_server\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"print(asyncio.run(running_server({TINY!r}, 256)).url, flush=True); time.sleep(170)"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as parent:
        url = parent.stdout.readline().strip()
        assert is_listening(url)
        parent.send_signal(ending)
    while is_listening(url):  # the suite's time limit fails a server that lives on
        time.sleep(0.05)
