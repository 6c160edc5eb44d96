"""τ-bench's 50 airline tasks as an experiment, with its own tools and its own check of the final state.

python benchmarks/tau/run.py PATH                  plays back its recorded GPT-4o conversations
python benchmarks/tau/run.py PATH --model gpt-4o   runs live, with the key in $OPENAI_API_KEY

PATH is a checkout of github.com/sierra-research/tau-bench (Yao et al. 2024, MIT licence).
A live run is continued by giving the same --folder.
"""

import argparse
import asyncio
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from aiohttp import web

from retinue.experiments.user import DONE

PUBLISHED = [0.420, 0.273, 0.220, 0.200]
REPEATS = 4


def write_experiment(folder: Path, llm: dict, user_llm: dict, concurrency: int) -> Path:
    import airline

    env = airline.new_airline({"id": 0})
    specs = [info["function"] for info in env.tools_info]
    shutil.copy(airline.__file__, folder)
    lines = ["from airline import tool", *(f"{spec['name']} = tool({spec['name']!r})" for spec in specs)]
    (folder / "tools.py").write_text("\n".join(lines))
    tools = {
        spec["name"]: {"function": f"tools.py:{spec['name']}", "sequential": True}
        | {key: spec[key] for key in ("description", "parameters")}
        for spec in specs
    }
    team = {
        "name": "airline",
        "llm": llm,
        "database": {"path": "runs.db"},
        "tools": tools,
        "agents": [{"name": "agent", "system_prompt": env.wiki, "tools": list(tools)}],
    }
    experiment = {
        "team": "team.yaml",
        "variants": {"agent": {}},
        "cases": "cases.json",
        "deps": "airline.py:new_airline",
        "score": ["airline.py:reward"],
        "simulator": {"llm": user_llm, "max_turns": airline.MAX_REPLIES + 1},
        "repeats": REPEATS,
        "concurrency": concurrency,
    }
    cases = [{"id": number, "simulate": task.instruction} for number, task in enumerate(env.tasks)]
    for name, content in (("team.yaml", team), ("cases.json", cases), ("tau.yaml", experiment)):
        (folder / name).write_text(json.dumps(content, indent=1))
    return folder / "tau.yaml"


class Playback:
    """A model server that says what GPT-4o said, as agent and as user. It never sees a recorded reward."""

    def __init__(self, conversations: list[list[dict]]) -> None:
        self._conversations, self._current = iter(conversations), []

    async def reply(self, request: web.Request) -> web.Response:
        body = await request.json()
        position = sum(message["role"] == "assistant" for message in body["messages"])
        is_user = body["model"] == "user"
        if is_user and not position:  # trials run one at a time, in the order of the recordings
            self._current = next(self._conversations)
        own = [each for each in self._current if each["role"] == ("user" if is_user else "assistant")]
        said = own[position] if position < len(own) else {"content": DONE if is_user else "Goodbye."}
        message = said | {"role": "assistant", "content": (said["content"] or "").replace("###STOP###", DONE)}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})


async def experiment(file: Path) -> dict:
    command = ["-m", "retinue", "experiment", file, "--json", "--html", file.with_name("report.html")]
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stdout=asyncio.subprocess.PIPE)
    output, _ = await process.communicate()
    if process.returncode:
        sys.exit(process.returncode)
    return json.loads(output)


async def play_back(checkout: Path, folder: Path) -> dict:
    recorded = json.loads((checkout / "historical_trajectories/gpt-4o-airline.json").read_bytes())
    recorded.sort(key=lambda each: (each["trial"], each["task_id"]))
    app = web.Application()
    app.router.add_post("/v1/chat/completions", Playback([each["traj"] for each in recorded]).reply)
    await (server := web.AppRunner(app)).setup()
    await web.TCPSite(server, "127.0.0.1", 0).start()
    llm = {"base_url": f"http://127.0.0.1:{server.addresses[0][1]}/v1", "model": "agent", "stream": False}
    findings = await experiment(write_experiment(folder, llm, {"model": "user"}, concurrency=1))
    await server.cleanup()
    rewards = {(each["task_id"], each["trial"] + 1): each["reward"] for each in recorded}
    others = [t for t in findings["trials"] if t["values"]["reward"] != rewards[t["case"], t["repeat"]]]
    print(f"{len(rewards) - len(others)} of {len(rewards)} trials got the reward that was recorded.")
    for trial in others:
        print(
            f"  task {trial['case']}, repeat {trial['repeat']}: {trial['error'] or trial['values']['reward']}"
        )
    return findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--model", help="the agent's model")
    parser.add_argument("--user-model", help="the simulated user's; the default is the agent's")
    parser.add_argument("--base-url")
    parser.add_argument("--folder", type=Path, help="where the experiment, its journal and its report go")
    arguments = parser.parse_args()
    os.environ["TAU_BENCH"] = str(arguments.path.resolve())
    folder = arguments.folder or Path(tempfile.mkdtemp(prefix="tau-"))
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.model:
        llm = {"model": arguments.model, "base_url": arguments.base_url, "temperature": 0}
        user_llm = {"model": arguments.user_model or arguments.model, "temperature": 1}
        findings = asyncio.run(experiment(write_experiment(folder, llm, user_llm, concurrency=8)))
    else:
        findings = asyncio.run(play_back(arguments.path, folder))
    print("k  pass^k  published for GPT-4o")
    for k, found in enumerate(findings["variants"][0]["pass_k"]["reward"]):
        print(f"{k + 1}  {found:.3f}   {PUBLISHED[k]:.3f}")


if __name__ == "__main__":
    main()
