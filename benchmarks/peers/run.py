"""Sets Retinue beside its peers on one job, and prints the table in docs/performance.md.

python benchmarks/peers/run.py [--only NAME ...] [--environments FOLDER] [--tries N] [--workflow]
"""

import argparse
import json
import os
import resource
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

HERE = Path(__file__).parent.absolute()
PEERS = {
    "openai_agents": ["openai-agents==0.28.0"],
    "langgraph": ["langgraph==1.3.6", "langchain", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "agno": ["agno==3.1.10", "sqlalchemy[asyncio]"],
    "autogen": ["autogen-agentchat==0.7.5", "autogen-ext[openai]==0.7.5"],
    "pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0"],
}
HAVE_SQLITE_HISTORY = {"openai_agents", "langgraph", "agno"}
HAVE_A_STREAMED_JOB = {"floor", "retinue", "openai_agents"}
COLUMNS = {
    "cpu": "CPU per job, ms",
    "history": "with SQLite history",
    "streamed": "streamed, with history",
    "burst": "1,000 at once, s",
    "memory": "their memory, MB",
    "start": "start, s",
}
TELEMETRY_OFF = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
}
REQUESTS_PER_JOB = 3
REQUESTS_PER_WORKFLOW = 25


@dataclass
class Contender:
    name: str
    python: str
    endpoint: str

    def measure(self, delay: float, *flags: str) -> dict[str, float]:
        before, began = self._served(), time.time()
        command = [self.python, str(HERE / "measure.py"), self.name, f"{self.endpoint}/{delay}/v1", *flags]
        with TemporaryDirectory() as folder:
            environment = os.environ | TELEMETRY_OFF | {"RETINUE_HOME": folder}
            printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        figures: dict[str, float] = json.loads(printed.splitlines()[-1])
        if not figures.get("failed"):
            requests = REQUESTS_PER_WORKFLOW if "--job=workflow" in flags else REQUESTS_PER_JOB
            assert self._served() - before == requests * figures["done"], f"{self.name} did another job"
        return figures | {"start": figures["answered_at"] - began}

    def _served(self) -> int:
        with urlopen(f"{self.endpoint}/served") as response:
            return int(response.read())

    def figures(self, column: str, transport: list[str]) -> dict[str, float]:
        """One try at a column, with what else that try shows. Empty if this contender has no such job."""
        if column == "burst":
            burst = self.measure(0.2, "--jobs=1000", "--at-once", *transport)
            if burst["failed"]:
                print(
                    f"{self.name}: {burst['failed']} of 1,000 failed, so that try is void.", file=sys.stderr
                )
            return {} if burst["failed"] else {"burst": burst["seconds"], "memory": burst["megabytes"]}
        if column == "start":
            return {"start": self.measure(0, *transport)["start"]}
        flags, has_it = {
            "cpu": (["--jobs=200"], self.name != "retinue"),
            "history": (["--jobs=200", "--history"], self.name in {"retinue", *HAVE_SQLITE_HISTORY}),
            "streamed": (["--jobs=100", "--history", "--stream"], self.name in HAVE_A_STREAMED_JOB),
        }[column]
        return {column: self.measure(0, *flags, *transport)["cpu_ms"]} if has_it else {}


def compare_jobs(contenders: list[Contender], tries: int) -> None:
    """The contenders take turns at each figure, so that a change in the machine's speed meets them all."""
    best: dict[str, dict[str, float]] = {contender.name: {} for contender in contenders}
    for number, column, contender in product(range(tries), [c for c in COLUMNS if c != "memory"], contenders):
        transport = ["--aiohttp"] * (number % 2 == 0 and contender.name in PEERS)
        for name, figure in contender.figures(column, transport).items():
            best[contender.name][name] = min(figure, best[contender.name].get(name, figure))
    print("| |", " | ".join(COLUMNS.values()), "|\n" + "|---" * (len(COLUMNS) + 1) + "|")
    for name, row in best.items():
        print(f"| {name} |", " | ".join(f"{row[c]:.3g}" if c in row else "" for c in COLUMNS), "|")


def python_for(name: str, environments: Path) -> str:
    if name not in PEERS:
        return sys.executable
    folder = environments.absolute() / name
    python = str(folder / "bin" / "python")
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "openai[aiohttp]", *PEERS[name]], check=True
        )
        (folder / "installed").touch()
    return python


def wait_for(port: int) -> None:
    for _ in range(200):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    sys.exit("The endpoint did not start.")


def compare_workflows(environments: Path, endpoint: str) -> None:
    """Each figure is the best of four tries, taken in turns. LangGraph has half of its on aiohttp."""
    entries = {
        "A bare aiohttp loop": ("floor",),
        "Retinue": ("retinue",),
        "LangGraph, each node an agent": ("langgraph",),
        "LangGraph, each node a bare model call": ("langgraph", "--bare"),
    }
    tries: dict[str, list[float]] = {title: [] for title in entries}
    for transport in [[], ["--aiohttp"]] * 2:
        for title, (name, *flags) in entries.items():
            contender = Contender(name, python_for(name, environments), endpoint)
            figures = contender.measure(0, "--job=workflow", "--jobs=10", "--history", *flags, *transport)
            tries[title].append(figures["cpu_ms"])
    print("| | CPU per job, ms | Retinue's share |\n|---|---|---|")
    for title, times in tries.items():
        print(f"| {title} | {min(times):.0f} | {min(tries['Retinue']) / min(times):.2f} |")


def main() -> None:
    everyone = ["floor", "retinue", *PEERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=everyone, default=everyone)
    parser.add_argument("--environments", type=Path, default=Path(".venv/peers"))
    parser.add_argument("--workflow", action="store_true", help="the fan-out and review loop instead")
    parser.add_argument("--tries", type=int, default=2, help="at each figure, of which the best counts")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    endpoint = subprocess.Popen([sys.executable, HERE / "endpoint.py", str(port)])
    try:
        wait_for(port)
        if options.workflow:
            compare_workflows(options.environments, f"http://127.0.0.1:{port}")
            return
        url = f"http://127.0.0.1:{port}"
        compare_jobs(
            [Contender(name, python_for(name, options.environments), url) for name in options.only],
            options.tries,
        )
    finally:
        endpoint.terminate()


if __name__ == "__main__":
    main()
