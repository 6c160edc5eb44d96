"""Which capabilities a team needs. Each is imported only by a team that uses it."""

from retinue.config.schema import TeamConfig
from retinue.journal.store import Store
from retinue.run.capabilities.chains import Chains
from retinue.run.capabilities.delegation import Delegation
from retinue.run.capabilities.history import Summarising
from retinue.run.capabilities.long_results import LongResults
from retinue.run.core.capability import Capability
from retinue.run.core.nudges import Nudges


def capabilities_for(config: TeamConfig, store: Store) -> list[Capability]:
    capabilities: list[Capability] = [Nudges(), LongResults()]
    # A function may return an agent that the file knows nothing of.
    may_get_guests = bool(config.tools or config.tool_sources) or any(
        callable(tool) for agent in config.agents for tool in agent.tools
    )
    if may_get_guests or any(agent.delegates for agent in config.agents):
        capabilities.append(Delegation())
    if config.remote_agents:
        from retinue.run.capabilities.remote_agents import RemoteAgents

        capabilities.append(RemoteAgents(config))
    if config.tool_services or config.oauth_service or (config.memory_service and config.memory_service.url):
        from retinue.run.capabilities.services import ServiceTools

        capabilities.append(ServiceTools(config))
    if may_get_guests or any(agent.history == "summarise" for agent in config.agents):
        capabilities.append(Summarising())
    if config.documents:
        from retinue.run.capabilities.documents import Citations, DocumentSearch

        capabilities += [DocumentSearch(config), Citations(config)]
    if config.workspace:
        from retinue.run.capabilities.workspace import WorkspaceTools

        capabilities.append(WorkspaceTools(config))
    if config.uses_memory:
        from retinue.run.capabilities.memory import Remembering

        capabilities.append(Remembering(config, store))
    if config.tool_registry or config.named_sources:
        from retinue.run.capabilities.discovery import Discovery
        from retinue.run.capabilities.sourced_tools import SourcedTools

        sourced = SourcedTools(config, store)
        capabilities += [sourced, Discovery(config, sourced)]
    if may_get_guests or any(agent.chain_tools for agent in config.agents):
        capabilities.append(Chains())
    if config.telemetry:
        from retinue.run.telemetry.export import Tracing

        capabilities.append(Tracing(config.name, config.telemetry))
    return capabilities
