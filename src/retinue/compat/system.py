"""A team that talks in rounds, with its conversation as a list of dicts."""

import json
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from retinue.compat.agent import DynamicAgent
from retinue.compat.config_loader import SystemConfig
from retinue.compat.parameters import FilePath, either
from retinue.config.load import LoadedTeam, load_team
from retinue.config.schema import Session
from retinue.run.blocking import run_blocking
from retinue.run.capabilities.services import tokens_for
from retinue.run.core.result import RunFailed
from retinue.run.runner import Runner


class DynamicAgentSystem:
    def __init__(self, config_path: FilePath | None = None, *, path: FilePath | None = None) -> None:
        path = either("config_path", config_path, path)
        loaded = load_team(path)
        for warning in loaded.warnings:
            warnings.warn(warning, stacklevel=2)
        self._path = Path(path).absolute()
        self._solo = Runner(_without_rounds(loaded))
        tokens = tokens_for(loaded.config)
        self.config = SystemConfig.of(loaded.config)
        self.agents = {agent.name: DynamicAgent(agent, self._solo, tokens) for agent in self.config.agents}
        self.conversation_history: list[dict[str, Any]] = []

    def run_conversation(self, num_turns: int | None = None) -> list[dict[str, Any]]:
        """Go on for `num_turns` whole rounds, by default `session.max_turns`. Returns the history."""
        rounds = self.config.session.get("max_turns", 1) if num_turns is None else num_turns
        if rounds != 0:
            loaded = load_team(self._path, [{"session": {"max_turns": rounds}}])
            run_blocking(self._discuss(Runner(loaded, self._solo.store)))
        return self.conversation_history

    def get_agent_info(self) -> dict[str, dict[str, Any]]:
        """By name, each agent's configuration, its `scopes`, and whether it gets a token for them."""
        return {
            agent.name: asdict(agent)
            | {"scopes": [*agent.oauth_scopes], "has_token": bool(agent.oauth_scopes)}
            for agent in self.config.agents
        }

    def save_conversation(self, filepath: FilePath | None = None, *, path: FilePath | None = None) -> None:
        """Write the history: as YAML if the name ends in .yaml or .yml, and otherwise as JSON."""
        file = Path(either("filepath", filepath, path))
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix.lower() in (".yaml", ".yml"):
            YAML().dump(self.conversation_history, file)
        else:
            file.write_text(json.dumps(self.conversation_history, ensure_ascii=False, indent=2), "utf-8")

    async def _discuss(self, runner: Runner) -> None:
        history, session = self.conversation_history, runner.config.session
        earlier = [
            {"role": "assistant", "sender": said["agent"], "content": said["message"]} for said in history
        ]
        rounds_done = history[-1].get("turn", 0) if history else 0
        speakers = 1 if session.policy else len(session.turn_order or self.agents)
        run = await runner.begin("", history=earlier)
        result = await runner.drive(run)
        for turn in run.state.top_turns:  # Also of a run that failed, so that nothing said is lost.
            if turn.answer:
                number = rounds_done + ((turn.began.round or 1) - 1) // speakers + 1
                role = run.agent(turn).config.role
                history.append(
                    {"turn": number, "agent": turn.agent, "role": role, "message": turn.answer.text}
                )
        if result.status != "completed":
            raise RunFailed(result)


def _without_rounds(loaded: LoadedTeam) -> LoadedTeam:
    """The same team, for runs in which one agent answers."""
    session = loaded.config.session
    solo = Session(saboteur_brief=session.saboteur_brief, enable_memory=session.enable_memory)
    return replace(loaded, config=loaded.config.model_copy(update={"session": solo}), definition=None)
