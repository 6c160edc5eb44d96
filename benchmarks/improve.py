"""Whether `retinue improve` is honest, and whether it helps the embedded model.

python benchmarks/improve.py noise [--searches N]
    Whole searches against a stand-in model for which no text is better than another.
python benchmarks/improve.py snips PATH [--folder FOLDER]
    One search on the embedded model, which must pick the artist's name out of a request for music.
    PATH is a checkout of github.com/sonos/nlu-benchmark (Coucke et al. 2018, CC0).
"""

import argparse
import asyncio
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import aclosing
from pathlib import Path
from statistics import fmean

from aiohttp import web

from retinue.config.schema import Database
from retinue.experiments.improve.split import split_cases
from retinue.experiments.improve.verdict import improve
from retinue.experiments.plan import load_plan
from retinue.experiments.statistics import share
from retinue.journal.open import open_store


def write_experiment(folder: Path, team: dict, cases: list[dict], settings: dict) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "team.yaml").write_text(json.dumps(team | {"database": {"path": "runs.db"}}))
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    experiment = {"team": "team.yaml", "cases": "cases.jsonl", "score": ["exact"], "improve": settings}
    (folder / "experiment.yaml").write_text(json.dumps(experiment))
    return folder / "experiment.yaml"


async def coin(request: web.Request) -> web.Response:
    """Each pair of a prompt and a request has its own fixed luck, which is what a search can overfit."""
    body = await request.json()
    luck = random.Random(json.dumps(body["messages"])).random()
    text = f"Instructions {luck}" if body["model"] == "reflector" else "yes" if luck < 0.5 else "no"
    return web.json_response({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})


async def noise(searches: int, cases: int = 60, trials: int = 160) -> tuple[Counter[str], float]:
    """The verdicts, and the mean gain that the searches saw on their own cases."""
    app = web.Application()
    app.router.add_post("/v1/chat/completions", coin)
    await (server := web.AppRunner(app)).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    llm = {"base_url": f"http://127.0.0.1:{server.addresses[0][1]}/v1", "model": "coin", "stream": False}
    team = {"llm": llm, "agents": [{"name": "clerk", "system_prompt": "Answer."}]}
    verdicts, gains = Counter[str](), []
    for search in range(searches):
        rows = [{"input": f"Request {search}.{number}", "expected": "yes"} for number in range(cases)]
        with tempfile.TemporaryDirectory() as folder:
            file = write_experiment(
                Path(folder), team, rows, {"trials": trials, "llm": {"model": "reflector"}}
            )
            plan = load_plan(file, only_baseline=True)
            async with aclosing(open_store(Database(path=Path(folder, "runs.db")))) as store:
                found = await improve(plan, await split_cases(plan, store), store)
        verdicts[found.verdict if found.findings else "nothing found"] += 1
        gains.append(found.gain_in_search)
    await server.cleanup()
    return verdicts, fmean(gains)


def snips(checkout: Path, folder: Path) -> None:
    file = checkout / "2017-06-custom-intent-engines/PlayMusic/train_PlayMusic.json"
    rows = [
        {"input": "".join(part["text"] for part in query["data"]).strip(), "expected": part["text"].strip()}
        for query in json.loads(file.read_bytes())["PlayMusic"]
        for part in query["data"]
        if part.get("entity") == "artist"
    ]
    team = {
        "llm": {"temperature": 0, "max_tokens": 16},
        "agents": [{"name": "clerk", "system_prompt": "Name the artist that the user wants to hear."}],
    }
    cases = random.Random(0).sample(rows, 80)
    file = write_experiment(folder, team, cases, {"trials": 100, "llm": {"max_tokens": 60}})
    subprocess.run(
        [sys.executable, "-m", "retinue", "improve", file, "--out", folder / "improved.yaml"], check=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("noise").add_argument("--searches", type=int, default=200)
    real = commands.add_parser("snips")
    real.add_argument("path", type=Path)
    real.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir(), "retinue-snips"))
    arguments = parser.parse_args()
    if arguments.command == "snips":
        snips(arguments.path, arguments.folder)
        return
    verdicts, gain = asyncio.run(noise(arguments.searches))
    false = share([1] * verdicts["better"] + [0] * (arguments.searches - verdicts["better"]))
    print(
        f"Verdicts: {dict(verdicts)}. On its own cases the search saw a mean gain of {gain * 100:.1f} points."
    )
    print(f"False gains: {false.mean:.1%} (95% interval {false.low:.1%} to {false.high:.1%}).")


if __name__ == "__main__":
    main()
