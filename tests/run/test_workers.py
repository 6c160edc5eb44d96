import asyncio
import os
import signal
from contextlib import aclosing
from pathlib import Path

import pytest

from retinue.config.load import build_team, load_team
from retinue.errors import InputError, ModelError
from retinue.journal.events import RunResumed, RunStopped, TextStreamed
from retinue.journal.store import RunExists, Signal
from retinue.queue import notifications
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.run.workers import poison_runs, teams
from retinue.testing import ScriptedModel, call
from tests.support import free_port, retinue, write_team
from tests.support.cluster import start_worker, working

TOOLS = """
import asyncio, os, signal
from pathlib import Path

async def hold(name: str) -> str:
    with open("started", "a") as started:
        print(name, file=started)
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    return name

def crash(name: str) -> str:
    os.kill(os.getpid(), signal.SIGKILL)
"""


def reply(body):
    """An input `TOOL name` calls that tool. The answer is the system prompt's first word and every input."""
    inputs = [message["content"] for message in body["messages"] if message["role"] == "user"]
    if " " in inputs[-1] and body["messages"][-1]["role"] == "user":
        tool, name = inputs[-1].split()
        return call(tool, name=name)
    return f"{body['messages'][0]['content'].split()[0]}: {', '.join(inputs)}"


class Cluster:
    def __init__(self, team):
        self.team, self.loaded = team, load_team(team)
        self.runner = Runner(self.loaded)
        self.store = self.runner.store
        self.workers = RunService(self.store)
        self.processes = []

    async def submit(self, input, runner=None, **keys):
        run = await (runner or self.runner).begin(input, **keys)
        await self.workers.submit(runner or self.runner, run)
        return run.id

    async def result(self, run_id):
        return await asyncio.wait_for(self.workers.result(run_id), 90)

    def start_worker(self, *arguments):
        self.processes.append(start_worker(self.team, Path("log"), *arguments))
        return self.processes[-1]


@pytest.fixture
async def cluster(postgres_url, nats_server, model_server, monkeypatch):
    monkeypatch.setattr(notifications, "POLL_SECONDS", 0.2)
    model_server.otherwise = reply
    Path("tools.py").write_text(TOOLS)
    tools = {
        "hold": {"function": "tools.py:hold", "idempotent": True},
        "pay": {"function": "tools.py:hold"},
        "ask": {"function": "tools.py:hold", "approval": True},
        "crash": {"function": "tools.py:crash", "idempotent": True},
    }
    team = write_team(
        llm=model_server.llm,
        tools=tools,
        agents=[{"name": "clerk", "system_prompt": "Plain", "tools": list(tools)}],
        database={"url": postgres_url},
        broker={"url": nats_server.url, "takeover_seconds": 2, "concurrency": 4},
    )
    cluster = Cluster(team)
    async with aclosing(cluster.store), cluster.workers.connected(cluster.loaded.config):
        yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()
    assert not cluster.processes or "Traceback" not in Path("log").read_text()


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


async def until(is_so):
    async with asyncio.timeout(90):
        while not is_so():
            await asyncio.sleep(0.01)


def go():
    Path("go").touch()


async def test_a_worker_keeps_only_the_latest_versions_of_a_team_open(cluster):
    names = [f"Version{number}" for number in range(teams.MAX_TEAMS_KEPT_OPEN + 1)]
    versions = [load_team(cluster.team, settings=[f"agents.clerk.system_prompt={name}"]) for name in names]
    keys = [(await Runner(version, cluster.store).stored_keys())[0] for version in versions]
    async with aclosing(teams.Teams(cluster.loaded, cluster.store)) as held:
        runners = [await held.runner(key) for key in keys]
        assert await held.runner(keys[1]) is runners[1]
        assert await held.runner(keys[0]) is not runners[0]


async def test_a_run_waits_in_the_queue_for_a_worker(cluster, monkeypatch):
    monkeypatch.setattr(notifications, "POLL_SECONDS", 1000)  # so only the worker's word can end the wait
    run_id = await cluster.submit("hello", run_id="mine")
    assert ((await cluster.store.summary(run_id)).status, await cluster.workers.backlog()) == ("queued", 1)
    with pytest.raises(RunExists):
        await cluster.submit("hello", run_id="mine")
    async with working(cluster.loaded):
        result = await cluster.result(run_id)
    assert (result.status, result.output, await cluster.workers.backlog()) == ("completed", "Plain: hello", 0)


async def test_following_gives_every_event_and_the_text_in_its_place(cluster):
    run = await cluster.runner.begin("hold a")
    run.streams_text = True
    await cluster.workers.submit(cluster.runner, run)
    go()
    following = cluster.workers.follow(run.id)
    events = [await anext(following)]
    async with working(cluster.loaded):
        events += [event async for event in following]
    stored = await cluster.store.events(run.id)
    assert [event for event in events if not isinstance(event, TextStreamed)] == stored
    assert [event.type for event in events[-5:-2]] == ["model_asked", "text_streamed", "model_replied"]
    assert events[-4].text == "Plain: hold a"
    assert [event async for event in cluster.workers.follow(run.id, after=3)] == stored[3:]
    assert [event async for event in cluster.workers.follow(run.id, after=len(stored))] == []


async def test_a_run_that_was_stored_but_never_queued_is_found(cluster):
    async with working(cluster.loaded):
        await (run := await cluster.runner.begin("forgotten")).stop("queued")
        await (local := await cluster.runner.begin("someone's own")).stop("interrupted")
        assert (await cluster.result(run.id)).output == "Plain: forgotten"
    assert (await cluster.store.summary(local.id)).status == "interrupted"


async def test_runs_outlast_a_broker_that_loses_everything(cluster, nats_server):
    before = await cluster.submit("before")
    nats_server.lose_everything()
    await until(lambda: not cluster.workers.is_connected)
    during = await cluster.submit("during")
    nats_server.start()
    async with working(cluster.loaded):
        assert [(await cluster.result(run_id)).status for run_id in (before, during)] == ["completed"] * 2
        nats_server.lose_everything()
        nats_server.start()
        assert (await cluster.result(await cluster.submit("after"))).status == "completed"


async def test_restarts_of_both_servers_take_no_run_from_a_living_worker(cluster, nats_server, postgres):
    async with working(cluster.loaded), working(cluster.loaded):
        run_id = await cluster.submit("pay once")
        await until(lambda: lines("started"))
        nats_server.stop()
        postgres.stop(crash=True)
        await asyncio.sleep(2.5)  # longer than takeover_seconds
        await asyncio.gather(asyncio.to_thread(postgres.start), asyncio.to_thread(nats_server.start))
        await asyncio.sleep(1.5)
        go()
        assert (await cluster.result(run_id)).status == "completed"
    assert lines("started") == ["once"]


async def test_turns_of_a_session_keep_their_order(cluster):
    turns = [await cluster.submit(input, session="s") for input in ("hold 1", *"23456")]
    async with working(cluster.loaded), working(cluster.loaded):
        assert (
            await cluster.result(await cluster.submit("x", session="s", caller="bo"))
        ).output == "Plain: x"
        assert (await cluster.store.summary(turns[1])).status == "queued"
        go()
        assert (await cluster.result(turns[-1])).output == "Plain: hold 1, 2, 3, 4, 5, 6"


async def test_an_approved_turn_waits_for_a_later_one_that_is_at_work(cluster):
    async with working(cluster.loaded):
        first, second = [await cluster.submit(input, session="s") for input in ("ask 1", "hold 2")]
        await until(lambda: lines("started"))
        await cluster.workers.decide(first, approved=True)
        await cluster.workers.restart(first)
        await asyncio.sleep(1)
        assert lines("started") == ["2"]
        go()
        assert [(await cluster.result(turn)).status for turn in (first, second)] == ["completed"] * 2


async def test_a_worker_takes_no_more_than_its_concurrency(cluster):
    run_ids = [await cluster.submit(f"hold {number}") for number in range(7)]
    async with working(cluster.loaded):
        await until(lambda: len(lines("started")) >= 4)
        await asyncio.sleep(0.5)
        assert len(lines("started")) == 4
        go()
        assert {(await cluster.result(run_id)).status for run_id in run_ids} == {"completed"}


async def test_an_approved_run_is_queued_again(cluster):
    go()
    async with working(cluster.loaded):
        run_id = await cluster.submit("ask a")
        assert (await cluster.result(run_id)).pending[0].reason == "approval"
        await cluster.workers.decide(run_id, approved=True)
        await cluster.workers.restart(run_id)
        assert (await cluster.result(run_id)).status == "completed"
        await cluster.workers.restart(run_id)
    assert (lines("started"), await cluster.workers.backlog()) == (["a"], 0)


async def test_a_queued_run_can_be_cancelled(cluster, model_server):
    run_id = await cluster.submit("hello")
    await cluster.store.signal(run_id, Signal("cancel"))
    async with working(cluster.loaded):
        assert (await cluster.result(run_id)).status == "cancelled"
    assert model_server.requests == []


async def test_each_run_gets_the_team_that_it_was_accepted_with(cluster, postgres):
    key = ["llm.api_key=given-on-the-command-line"]
    variant = load_team(cluster.team, [{"agents": [{"name": "clerk", "system_prompt": "Variant"}]}], key)
    runner = Runner(variant, cluster.store)
    async with working(cluster.loaded):
        failed = await cluster.result(await cluster.submit("a", runner))
    assert failed.status == "failed" and "--set llm.api_key" in failed.error
    async with working(with_key := load_team(cluster.team, settings=key)):
        await RunService(cluster.store, Runner(with_key, cluster.store)).restart(failed.run_id)
        assert (await cluster.result(failed.run_id)).output == "Variant: a"
        assert (await cluster.result(await cluster.submit("b"))).output == "Plain: b"
    records = postgres.execute("TABLE retinue.records", cluster.loaded.config.database.url)
    assert records and "given-on" not in str(records)


async def test_a_team_of_live_objects_works_here_and_is_not_sent_to_workers(cluster):
    agents = [{"name": "clerk", "system_prompt": "x"}]
    live = build_team(name=cluster.loaded.config.name, agents=agents, llm=ScriptedModel(ModelError("Down.")))
    failed = await cluster.result(await cluster.submit("hello", Runner(live, cluster.store)))
    assert failed.error == "clerk: Down."
    with pytest.raises(InputError, match="live Python"):
        await cluster.workers.restart(failed.run_id, cluster.runner)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_another_worker_takes_over_and_no_effect_is_repeated(cluster, model_server, fault):
    first = cluster.start_worker()
    safe, unsafe = await cluster.submit("hold safe"), await cluster.submit("pay unsafe")
    await until(lambda: len(lines("started")) == 2)
    first.send_signal(fault)
    await asyncio.to_thread(os.waitid, os.P_PID, first.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
    go()
    async with working(cluster.loaded):
        assert (await cluster.result(safe)).output == "Plain: hold safe"
        assert (await cluster.result(unsafe)).pending[0].reason == "unknown_outcome"
    stored = [await cluster.store.events(run_id) for run_id in (safe, unsafe)]
    if fault == signal.SIGSTOP:
        first.send_signal(signal.SIGCONT)
        await until(lambda: sum("taken over" in line for line in lines("log")) == 2)
        assert (await cluster.result(await cluster.submit("awake"))).output == "Plain: awake"
        model_server.requests.pop()
    assert [await cluster.store.events(run_id) for run_id in (safe, unsafe)] == stored
    assert (sorted(lines("started")), len(model_server.requests)) == (["safe", "safe", "unsafe"], 3)


async def test_a_worker_that_wakes_with_a_reply_in_hand_starts_no_tool(cluster, model_server):
    first = cluster.start_worker()
    model_server.script(
        lambda body: first.send_signal(signal.SIGSTOP) or call("pay", name="by the frozen one")
    )
    run_id = await cluster.submit("pay once")
    await until(lambda: model_server.requests)
    go()
    async with working(cluster.loaded):
        assert (await cluster.result(run_id)).status == "completed"
    first.send_signal(signal.SIGCONT)
    await until(lambda: any("taken over" in line for line in lines("log")))
    assert lines("started") == ["once"]


async def test_a_run_that_kills_workers_is_set_aside_and_its_neighbour_is_not(cluster):
    async def supervise():
        while True:
            if cluster.processes[-1].poll() is not None:
                cluster.start_worker()
            await asyncio.sleep(0.05)

    cluster.start_worker()
    neighbour = await cluster.submit("hold innocent")
    await until(lambda: lines("started"))
    supervising = asyncio.create_task(supervise())
    poison = await cluster.result(await cluster.submit("crash now"))
    go()
    assert (await cluster.result(neighbour)).status == "completed"
    supervising.cancel()
    assert poison.status == "failed"
    assert "2 workers died while it was in the tool crash" in poison.error and "signal 9" in poison.error
    assert len(cluster.processes) == 3


async def test_a_run_that_brings_down_whole_machines_is_set_aside_untried(cluster, model_server):
    run_id = await cluster.submit("hello")
    lease = await cluster.store.claim(run_id)
    await cluster.store.append(lease, [RunResumed(seq=3 + n) for n in range(poison_runs.MAX_DEATHS)])
    await cluster.store.release(lease)
    async with working(cluster.loaded):
        assert "5 workers died while it was outside any tool" in (await cluster.result(run_id)).error
        assert model_server.requests == []
        await cluster.workers.restart(run_id)
        assert (await cluster.result(run_id)).status == "completed"


async def test_sigterm_lets_runs_in_hand_finish_and_takes_no_more(cluster):
    worker = cluster.start_worker()
    run_id = await cluster.submit("pay once")
    await until(lambda: lines("started"))
    worker.terminate()
    await until(lambda: any("Stopping" in line for line in lines("log")))
    later = await cluster.submit("later")
    go()
    assert await asyncio.to_thread(worker.wait) == 0
    assert [(await cluster.store.summary(one)).status for one in (run_id, later)] == ["completed", "queued"]


async def test_after_the_grace_a_run_goes_back_to_the_queue(cluster):
    worker = cluster.start_worker("--grace", "0.1")
    run_id = await cluster.submit("hold long")
    await until(lambda: lines("started"))
    worker.terminate()
    assert await asyncio.to_thread(worker.wait) == 0
    last = (await cluster.store.events(run_id))[-1]
    assert isinstance(last, RunStopped) and last.status == "queued"
    go()
    async with working(cluster.loaded):
        assert (await cluster.result(run_id)).status == "completed"


async def test_a_worker_says_what_it_lacks(cluster):
    nowhere = f"ada:hunter2secret@127.0.0.1:{free_port()}"
    Path("alone").mkdir()
    alone = write_team("alone", agents=[{"name": "a", "system_prompt": "x"}])
    cases = {
        "A worker needs a queue": [alone],
        "Set `database.url`": [alone, "--set", "broker.url=nats://127.0.0.1"],
        "Cannot open the journal": [cluster.team, "--set", f"database.url=postgresql://{nowhere}/runs"],
        "Cannot use NATS": [cluster.team, "--set", f"broker.url=nats://{nowhere}"],
    }
    runs = await asyncio.gather(*(asyncio.to_thread(retinue, "worker", *given) for given in cases.values()))
    for cause, done in zip(cases, runs, strict=True):
        assert done.returncode == 2 and cause in done.stderr and "hunter2" not in done.stderr
