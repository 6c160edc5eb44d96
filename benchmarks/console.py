"""Times the console's API and pages over a journal of 100,000 runs, one of which has 5,000 events.

python benchmarks/console.py [--runs N] [--events N] [--keep FILE]

The runs are made up. The console is the real command, and the pages are loaded in Chromium. Beside each
wall time stands the CPU time of the console's process and of the page's main thread, which other work on the
machine changes less.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time
from contextlib import aclosing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from playwright.sync_api import sync_playwright

from retinue.config.load import build_team
from retinue.journal.events import ModelAsked, RunStarted, RunStopped
from retinue.journal.sqlite import SQLiteStore
from retinue.journal.store import Lease
from retinue.run.runner import Runner
from retinue.testing import ScriptedModel, call

REPEATS = 5
BATCH = 5000
SENTENCE = "The quarterly figures were checked against the ledger, and two entries need a second look. "
ANSWER = " ".join(f"entry-{number}" for number in range(40))
"""Of words that all differ, since a search reads each word of a run once."""

READY = "main[aria-busy=false] h1"
PAGES = {
    "runs": ("runs", "tbody tr"),
    "a search": ("runs?text=ledger+quarterly", "tbody tr"),
    "a short run": (f"runs/{7:016x}", ".timeline li"),
    "two runs compared": (f"compare?a={7:016x}&b={8:016x}", ".timeline li"),
    "a session": ("talk?team=shop&session=session-7&user=user-35", ".turn"),
    "overview by day": ("overview", ".groups tr"),
    "overview by agent": ("overview?by=agent", ".groups tr"),
    "overview by model": ("overview?by=model", ".groups tr"),
    "overview by user": ("overview?by=user", ".groups tr"),
    "talk": ("talk", READY),
    "team": ("team", READY),
    "dialogues": ("dialogues", READY),
    "experiments": ("experiments", READY),
    "the long run": ("runs/long", ".timeline li"),
}
"""By name, a page's address and what it shows once it has its content."""

# Resolves with the milliseconds since navigation began, once the selector matches and a frame is painted.
PAINTED = """(selector) => new Promise((done) => {
    const look = () => document.querySelector(selector)
        ? requestAnimationFrame(() => setTimeout(() => done(performance.now()))) : setTimeout(look, 10);
    look();
})"""


def look_up(number: int) -> str:
    return f"Entry {number}. {SENTENCE * 3}"


async def fill(path: Path, runs: int, events: int) -> None:
    async with aclosing(SQLiteStore(path)) as store:
        for first in range(0, runs - 1, BATCH):
            numbers = range(first, min(first + BATCH, runs - 1))
            await asyncio.gather(*(add_short_run(store, number) for number in numbers))
        steps = events // 4
        model = ScriptedModel(*(call("look_up", number=number) for number in range(steps)), "Done.")
        agents = [{"name": "clerk", "tools": [look_up]}]
        runner = Runner(build_team(agents=agents, llm=model, limits={"steps": steps + 1}), store)
        await runner.drive(await runner.begin("Check every entry.", run_id="long"))


async def last_request_in(path: Path) -> int:
    async with aclosing(SQLiteStore(path)) as store:
        return max(event.seq for event in await store.events("long") if isinstance(event, ModelAsked))


async def add_short_run(store: SQLiteStore, number: int) -> None:
    now, run_id = time.time() - 30 * (100_000 - number), f"{number:016x}"
    started = RunStarted(seq=1, at=now, run_id=run_id, team="shop", input=f"Request {number}. {SENTENCE}")
    started.user, started.session = f"user-{number % 500}", f"session-{number // 5}"
    stopped = RunStopped(seq=2, at=now, status="completed", output=ANSWER, steps=3)
    stopped.activity = [["model", agent, "small", 1, 0, 900, 80, 0.001, 0] for agent in ("desk", "clerk")]
    await store.append(Lease(run_id), [started, stopped])


def time_request(url: str) -> tuple[float]:
    start = time.perf_counter()
    with urlopen(url) as response:
        response.read()
    return ((time.perf_counter() - start) * 1000,)


def time_page(page, url: str, selector: str) -> tuple[float, float]:
    """The wall time, and the CPU time of the page's main thread."""
    page.goto("about:blank")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.goto(url, wait_until="commit")
    wall = page.evaluate(PAINTED, selector)
    metrics = {each["name"]: each["value"] for each in devtools.send("Performance.getMetrics")["metrics"]}
    devtools.detach()
    return wall, metrics["TaskDuration"] * 1000


def cpu_milliseconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def measure_all(url: str, pid: int, last_request: int, chromium: str) -> None:
    def report(what: str, measure) -> None:
        before = cpu_milliseconds(pid)
        wall, *in_page = map(statistics.median, zip(*(measure() for _ in range(REPEATS)), strict=True))
        figures = wall, (cpu_milliseconds(pid) - before) / REPEATS, *in_page
        print(f"{what:<42}{''.join(f'{figure:10.0f} ms' for figure in figures)}", flush=True)

    print(f"{'':<42}{'wall':>13}{'console CPU':>13}{'page CPU':>13}")
    for what, path in {
        "API: newest runs": "runs",
        "API: a status that no run has": "runs?status=failed",
        "API: a search that matches nothing": "runs?text=nowhere",
        "API: three words that all runs have": "runs?text=ledger+quarterly+entry-7",
        "API: a common word and a missing one": "runs?text=quarterly+zzz",
        "API: a session": "session?team=shop&session=session-7&user=user-35",
        "API: totals by day": "usage?by=day",
        "API: totals by agent": "usage?by=agent",
        "API: totals by user": "usage?by=user",
        "API: what waits for a person": "waiting",
        "API: dialogues": "dialogues",
        "API: the long run": "run?id=long",
        "API: its last prompt": f"prompt?id=long&seq={last_request}",
    }.items():
        report(what, partial(time_request, f"{url}api/{path}"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        for what, (path, selector) in PAGES.items():
            report(f"Page: {what}", partial(time_page, page, f"{url}#/{path}", selector))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=5000)
    parser.add_argument("--chromium", default="/usr/bin/chromium")
    parser.add_argument(
        "--keep", type=Path, help="Keep the journal in this file, and reuse it if it is there."
    )
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        journal = options.keep or Path(folder) / "runs.db"
        if not journal.exists():
            asyncio.run(fill(journal, options.runs, options.events))
        last_request = asyncio.run(last_request_in(journal))
        command = [sys.executable, "-m", "retinue", "console", "--port", "0", "--database", journal]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as console:
            try:
                print(f"{options.runs:,} runs; medians of {REPEATS}, but means for the console's CPU")
                url = console.stdout.readline().partition("?")[0]
                measure_all(url, console.pid, last_request, options.chromium)
            finally:
                console.terminate()


if __name__ == "__main__":
    main()
