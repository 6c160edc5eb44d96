"""Tells which optional packages a team needs and lacks, without importing them."""

from collections.abc import Iterator
from importlib.util import find_spec

from retinue.config.schema import LLM, TeamConfig


def missing_extras(team: TeamConfig) -> dict[str, str]:
    """For each extra that is not installed, what needs it and how to install it."""
    return {
        extra: f"{purpose} needs the package '{package}'. Install it with: pip install 'retinue[{extra}]'"
        for purpose, extra, package in _needs(team)
        if not is_installed(package)
    }


def _needs(team: TeamConfig) -> Iterator[tuple[str, str, str]]:
    models = [
        agent.llm.over(team.llm)
        if isinstance(agent.llm, LLM) and isinstance(team.llm, LLM)
        else agent.llm or team.llm
        for agent in team.agents
    ]
    embeds = team.discovery.embedding_model not in (None, "off")
    names_a_model = any(each.embedding_model not in (None, "off") for each in team.documents.values())
    for is_used, purpose, extra, package in (
        (
            any(isinstance(llm, LLM) and llm.is_embedded for llm in models),
            "The embedded model",
            "local",
            "xllamacpp",
        ),
        (embeds, "`discovery.embedding_model`", "search", "onnxruntime"),
        (names_a_model, "A document's `embedding_model`", "search", "onnxruntime"),
        (team.documents, "`documents`", "documents", "semantic_text_splitter"),
        (team.mcp_servers, "`mcp_servers`", "mcp", "mcp"),
        (team.remote_agents, "`remote_agents`", "a2a", "a2a"),
        (team.database.url, "A PostgreSQL journal", "cluster", "psycopg"),
        (team.broker, "`broker`", "cluster", "nats"),
        (team.telemetry, "`telemetry`", "otel", "opentelemetry.exporter.otlp.proto.http"),
    ):
        if is_used:
            yield purpose, extra, package


def is_installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ModuleNotFoundError:  # for a parent package
        return False
