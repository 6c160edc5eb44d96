"""How a `for_each` and a batch grow with their size: python benchmarks/workflows.py [for_each|batch]

The model answers at once, so the figures are Retinue's own.
"""

import asyncio
import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from retinue import Agent, Team
from retinue.models import Reply, Request


class Instant:
    async def complete(self, request: Request) -> Reply:
        return Reply("A short note.")


async def for_each(items: int, folder: Path) -> None:
    journal = folder / f"{items}.db"
    steps = [{"for_each": f"range({items})", "steps": [{"agent": "a"}]}, {"ask": "Done?"}]
    team = Team(agents=[Agent(name="a")], workflow=steps, llm=Instant(), database={"path": journal})
    began = time.process_time()
    run_id = (await team.run()).run_id
    ran = time.process_time()
    with closing(sqlite3.connect(journal)) as db:
        (size,) = db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()
    await team.approve(run_id, result="Yes.")
    approved = time.process_time()
    await team.resume(run_id)
    work, resume = 1000 * (ran - began) / items, 1000 * (time.process_time() - approved) / items
    print(f"| {items:,} | {work:.2f} | {resume:.2f} | {size / items:,.0f} |", flush=True)


def batch(rows: int, folder: Path) -> None:
    (folder / "tools.py").write_text("async def count(text: str) -> int:\n    return len(text)\n")
    team = {
        "agents": [{"name": "a"}],
        "llm": {"base_url": "http://127.0.0.1:1/v1", "model": "unused"},
        "tools": {"count": {"function": "tools.py:count", "read_only": True}},
        "workflow": [{"tool": "count", "arguments": {"text": "{{ input }}"}}],
    }
    (folder / "team.yaml").write_text(json.dumps(team))
    with (folder / "in.jsonl").open("w") as file:
        file.writelines(json.dumps({"input": f"Row {number}"}) + "\n" for number in range(rows))
    command = [sys.executable, "-m", "retinue", "batch", "team.yaml", "in.jsonl", "--out", f"{rows}.jsonl"]
    environment = os.environ | {"RETINUE_HOME": str(folder / f"home-{rows}")}
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    cpu = 1000 * (usage.ru_utime + usage.ru_stime) / rows
    print(f"| {rows:,} | {cpu:.2f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        if sys.argv[1:] != ["for_each"]:  # first, since a child's peak memory starts from its parent's
            print("| Rows | CPU a row, ms | Peak memory, MiB |\n|---|---|---|")
            for size in (10_000, 100_000):
                batch(size, Path(temporary))
        if sys.argv[1:] != ["batch"]:
            print("| Items | CPU an item, ms | To resume, ms an item | Journal bytes an item |")
            print("|---|---|---|---|")
            for size in (1000, 10_000):
                asyncio.run(for_each(size, Path(temporary)))
