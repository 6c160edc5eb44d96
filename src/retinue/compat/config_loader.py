"""A team file as plain dataclasses and dicts."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from retinue.compat.parameters import FilePath, either
from retinue.config.load import load_team
from retinue.config.schema import Agent, TeamConfig


@dataclass
class AgentConfig:
    name: str
    role: str = ""
    tools: list[str] = field(default_factory=list)
    oauth_scopes: list[str] = field(default_factory=list)
    system_prompt: str = ""
    is_saboteur: bool = False

    @classmethod
    def of(cls, agent: Agent) -> "AgentConfig":
        return cls(
            agent.name,
            agent.role,
            [*agent.tools],
            [*agent.oauth_scopes],
            agent.system_prompt,
            agent.is_saboteur,
        )


@dataclass
class SystemConfig:
    """Each dict holds the keys that the file gives, and is empty if the section is left out."""

    agents: list[AgentConfig]
    llm: dict[str, Any] = field(repr=False)
    session: dict[str, Any]
    oauth_service: dict[str, Any] = field(repr=False)
    tool_services: dict[str, dict[str, Any]]
    memory_service: dict[str, Any]
    database: dict[str, Any] = field(repr=False)

    @classmethod
    def of(cls, team: TeamConfig) -> "SystemConfig":
        return cls(
            agents=[AgentConfig.of(agent) for agent in team.agents],
            llm=_as_written(team.llm),
            session=_as_written(team.session),
            oauth_service=_as_written(team.oauth_service),
            tool_services={name: _as_written(entry) for name, entry in team.tool_services.items()},
            memory_service=_as_written(team.memory_service),
            database=_as_written(team.database),
        )


class ConfigLoader:
    @staticmethod
    def load_config(config_path: FilePath | None = None, *, path: FilePath | None = None) -> SystemConfig:
        """Read and check a team file. Raises `InputError` with every fault and its line."""
        return SystemConfig.of(load_team(either("config_path", config_path, path)).config)


def _as_written(section: BaseModel | None) -> dict[str, Any]:
    return section.model_dump(mode="json", exclude_unset=True) if section else {}
