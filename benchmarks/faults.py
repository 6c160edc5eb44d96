"""Puts runs through real workers, PostgreSQL and NATS, all on loopback, and checks what came of each.

    python benchmarks/faults.py                 10,000 runs and three workers, under faults
    python benchmarks/faults.py --throughput    one, two and four workers with a slow model, and no faults

The model is a stand-in, so that every run has one right answer. The exit status is 1 if a promise was broken.
"""

import argparse
import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import count
from pathlib import Path

from aiohttp import web

sys.path.insert(0, str(Path(__file__).parents[1]))


from retinue.config.load import load_team
from retinue.journal.events import CallStarted, RunResumed
from retinue.run.runner import Runner
from retinue.run.service import RunService
from tests.support import RETINUE, free_port, write_team
from tests.support.nats import NatsServer
from tests.support.postgres import PostgresServer

TAKEOVER_SECONDS = 3
TURNS = 5
STALL_SECONDS = 90

TOOLS = """
import asyncio

async def square(number: int) -> int:
    await asyncio.sleep(0.02)
    return number * number

async def pay(number: int) -> int:
    await asyncio.sleep(0.02)
    with open("payments", "a") as payments:
        payments.write(f"{number}\\n")
    return await square(number)
"""


class Model:
    """Told `TOOL NUMBER`, it calls the tool. It answers with the result and the session's inputs so far."""

    def __init__(self, seconds):
        self.seconds, self.port = seconds, free_port()
        self.askers = defaultdict(set)
        self.last_asker = None

    async def start(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        self.server = web.AppRunner(app, handler_cancellation=True)
        await self.server.setup()
        await web.TCPSite(self.server, "127.0.0.1", self.port, backlog=1024).start()

    async def _complete(self, request):
        messages = (await request.json())["messages"]
        inputs = [message["content"] for message in messages if message["role"] == "user"]
        tool, number = inputs[-1].split()
        self.last_asker = request.headers["X-Worker"]
        self.askers[int(number)].add(self.last_asker)
        await asyncio.sleep(self.seconds)
        if messages[-1]["role"] == "tool":
            message = {"content": f"{messages[-1]['content']} after {inputs}"}
        else:
            function = {"name": tool, "arguments": json.dumps({"number": int(number)})}
            message = {"tool_calls": [{"id": f"call_{number}", "type": "function", "function": function}]}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


class Workers:
    """Keeps a number of worker processes alive, as systemd would."""

    def __init__(self, size):
        self.size, self.alive, self._names = size, {}, count()
        self.faults = defaultdict(list)

    async def supervise(self):
        try:
            while True:
                self.alive = {name: process for name, process in self.alive.items() if process.poll() is None}
                while len(self.alive) < self.size:
                    self._start(str(next(self._names)))
                await asyncio.sleep(0.05)
        finally:
            for process in self.alive.values():
                process.kill()
                process.wait()

    def _start(self, name):
        with Path(f"worker-{name}.log").open("w") as log:
            command = [*RETINUE, "worker", "team.yaml"]
            self.alive[name] = subprocess.Popen(command, stderr=log, env=os.environ | {"WORKER": name})

    def are_ready(self):
        logs = [Path(f"worker-{name}.log").read_text() for name in self.alive]
        return sum("Working for" in log for log in logs) == self.size

    def hit(self, name, fault):
        name = name if name in self.alive else min(self.alive, key=int)
        self.alive[name].send_signal(fault)
        self.faults[name].append(time.time())
        return self.alive[name]


@contextlib.asynccontextmanager
async def cluster(postgres, nats, *, workers, concurrency, model_seconds):
    """A team with an empty journal, in a folder of its own, and its workers at the ready."""
    model, pool = Model(model_seconds), Workers(workers)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())))
        await model.start()
        stack.push_async_callback(model.server.cleanup)
        Path("tools.py").write_text(TOOLS)
        Path("payments").touch()
        llm = {"base_url": f"http://127.0.0.1:{model.port}/v1", "model": "stand-in", "stream": False}
        team = write_team(
            name=f"team-{model.port}",
            llm=llm | {"headers": {"X-Worker": "${WORKER:-none}"}},
            tools={"square": {"function": "tools.py:square", "idempotent": True}, "pay": "tools.py:pay"},
            agents=[{"name": "clerk", "system_prompt": "Do as you are told.", "tools": ["square", "pay"]}],
            database={"url": postgres.new_database()},
            broker={"url": nats.url, "concurrency": concurrency, "takeover_seconds": TAKEOVER_SECONDS},
        )
        runner = Runner(load_team(team))
        stack.push_async_callback(runner.store.aclose)
        service = RunService(runner.store, runner)
        await stack.enter_async_context(service.connected(runner.config))
        supervising = asyncio.create_task(pool.supervise())
        stack.push_async_callback(asyncio.wait, [supervising])
        stack.callback(supervising.cancel)
        await until(pool.are_ready)
        yield runner, service, model, pool


async def until(is_so):
    async with asyncio.timeout(STALL_SECONDS):
        while not is_so():
            await asyncio.sleep(0.02)


async def drained(service):
    """Returns when no run is due, or none has ended for a long time."""
    fewest, since = float("inf"), time.monotonic()
    while (due := await service.backlog()) and time.monotonic() - since < STALL_SECONDS:
        if due < fewest:
            fewest, since = due, time.monotonic()
        await asyncio.sleep(0.1)


def input_of(number):
    """Of every ten runs, five pay. In every hundred, the five that square from 0 to 4 are one session."""
    return f"{'square' if number % 10 < TURNS else 'pay'} {number}"


def session_of(number):
    return f"session {number // 100}" if number % 100 < TURNS else None


def answer_to(number):
    first = number - number % 100 if session_of(number) else number
    return f"{number * number} after {[input_of(turn) for turn in range(first, number + 1)]}"


async def submit(runner, service, numbers):
    for number in numbers:
        run = await runner.begin(input_of(number), session=session_of(number), run_id=str(number))
        if number % 97 == 0:
            await run.stop("queued")  # as by a server that died before it could send the job
        else:
            await service.submit(runner, run)


async def inject(fault, model, pool, postgres, nats):
    """A fault in a worker hits the one that asked the model last, and so is busy."""
    if server := {"NATS crashes": nats, "PostgreSQL crashes": postgres}.get(fault):
        await asyncio.to_thread(server.stop, crash=True)
        await asyncio.sleep(0.5)
        await asyncio.to_thread(server.start)
    elif fault == "workers killed":
        pool.hit(model.last_asker, signal.SIGKILL)
    else:
        frozen = pool.hit(model.last_asker, signal.SIGSTOP)
        await asyncio.sleep(2 * TAKEOVER_SECONDS)
        frozen.send_signal(signal.SIGCONT)


async def was_hit_in_its_tool(store, number, model, pool):
    events = await store.events(str(number))
    called = next(event for event in events if isinstance(event, CallStarted))
    resumed = next(event for event in events[called.seq :] if isinstance(event, RunResumed))
    faults = [at for name in model.askers[number] for at in pool.faults[name]]
    if not (was_hit := any(called.at <= at <= resumed.at for at in faults)):
        story = [(event.type, event.at) for event in events]
        print(f"Run {number} waits with no excuse: {story}. Its workers' faults: {faults}", file=sys.stderr)
    return was_hit


def payments():
    return Counter(map(int, Path("payments").read_text().split()))


async def under_faults(postgres, nats, runs):
    kinds = ["workers killed", "NATS crashes", "workers frozen", "PostgreSQL crashes"]
    faults = kinds * max(1, runs // 1000)
    async with cluster(postgres, nats, workers=3, concurrency=32, model_seconds=0.1) as parts:
        runner, service, model, pool = parts
        store, began, share = runner.store, time.monotonic(), runs // len(faults)
        for index, fault in enumerate(faults):
            numbers = range(index * share, runs if index == len(faults) - 1 else (index + 1) * share)
            submitting = asyncio.create_task(submit(runner, service, numbers))
            await until(lambda part=numbers[: share // 3]: sum(n in model.askers for n in part) > share // 4)
            await inject(fault, model, pool, postgres, nats)
            await submitting
        await drained(service)
        seconds = time.monotonic() - began

        waiting = [int(run.run_id) for run in await store.runs(limit=runs) if run.status == "waiting"]
        excused = [
            n for n in waiting if "pay" in input_of(n) and await was_hit_in_its_tool(store, n, model, pool)
        ]
        paid = payments()
        for number in waiting:  # as a person would: look whether it was paid, and tell the run
            await service.decide(str(number), approved=True, result=str(number**2) if paid[number] else None)
            await service.restart(str(number))
        await drained(service)

        answers = {
            int(run.run_id): run.output for run in await store.runs(limit=runs) if run.status == "completed"
        }
        paid, logs = payments(), "".join(path.read_text() for path in Path().glob("worker-*.log"))
        claims = postgres.execute(
            "SELECT count(*) FROM retinue.runs WHERE epoch > 1", runner.config.database.url
        )
    return {
        "runs accepted": runs,
        **Counter(faults),
        "seconds": round(seconds),
        "runs claimed more than once": claims[0][0],
        "runs that a woken worker was fenced out of": logs.count("has taken over"),
        "runs tried in a process of their own": logs.count("runs alone"),
        "runs that waited for a person": len(waiting),
        "broken": {
            "runs not completed": runs - len(answers),
            "wrong answers": sum(answer != answer_to(number) for number, answer in answers.items()),
            "payments made twice": sum(times > 1 for times in paid.values()),
            "payments not made": sum(
                "pay" in input_of(number) and not paid[number] for number in range(runs)
            ),
            "waits without a fault inside `pay`": len(waiting) - len(excused),
            "tracebacks": logs.count("Traceback"),
        },
    }


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def throughput(postgres, nats, workers, concurrency=16, model_seconds=0.5, waves=12):
    runs = workers * concurrency * waves
    settings = {"workers": workers, "concurrency": concurrency, "model_seconds": model_seconds}
    async with cluster(postgres, nats, **settings) as (runner, service, _, pool):
        url = runner.config.database.url
        measure = "SELECT pg_database_size(current_database()), (pg_current_wal_lsn() - '0/0')::bigint"
        (before,) = postgres.execute(measure, url)
        began, used = time.monotonic(), sum(map(processor_seconds, pool.alive.values()))
        await asyncio.gather(*[service.start(input_of(n)) for n in range(runs)])
        await drained(service)
        seconds, used = time.monotonic() - began, sum(map(processor_seconds, pool.alive.values())) - used
        (after,) = postgres.execute(measure, url)
        completed = sum(run.status == "completed" for run in await runner.store.runs(limit=runs))
    return settings | {
        "runs a second": round(runs / seconds, 1),
        "most that the model allows": workers * concurrency / (2 * model_seconds),
        "worker CPU ms a run": round(1000 * used / runs, 1),
        "journal kB a run": round((after[0] - before[0]) / runs / 1000, 1),
        "log kB a run": round((after[1] - before[1]) / runs / 1000, 1),
        "broken": {"runs not completed": runs - completed},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=10_000, help="how many runs under faults, from 400")
    parser.add_argument("--throughput", action="store_true")
    arguments = parser.parse_args()
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(contextlib.closing(PostgresServer()))
        nats = NatsServer(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        postgres.start()
        nats.start()
        stack.callback(nats.stop)
        if arguments.throughput:
            reports = [asyncio.run(throughput(postgres, nats, workers)) for workers in (1, 2, 4)]
        else:
            reports = [asyncio.run(under_faults(postgres, nats, arguments.runs))]
    print(json.dumps(reports, indent=2))
    sys.exit(any(any(report["broken"].values()) for report in reports))


if __name__ == "__main__":
    main()
