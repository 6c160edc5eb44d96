"""The Python names that are promised. One may be added here, but never taken away."""

from importlib import import_module

import pytest

PROMISED = {
    "retinue": "Agent Context Discussion InputError ModelError Refusal Result RetinueError Retry RunFailed "
    "Source StepError Team ToolError ToolResult UserLimitReached Workflow",
    "retinue.compat": "AgentConfig ConfigLoader DynamicAgent DynamicAgentSystem DynamicToolLoader "
    "SystemConfig",
    "retinue.dialogue": "Dialogue Group IllegalMove InProcess Keys Message Peer Protocol Trust WebSocket "
    "World open_journal",
    "retinue.models": "Call Message Model Reply Request ToolSpec",
    "retinue.plugins": "Entry LLM Source SourceSettings Tool Transient",
    "retinue.services": "serve_tool",
    "retinue.swarm": "Agent Response Swarm",
    "retinue.testing": "ScriptedModel call",
}


@pytest.mark.parametrize("name", PROMISED)
def test_a_public_module_exports_just_what_is_promised(name):
    module = import_module(name)
    assert sorted(module.__all__) == PROMISED[name].split()
    assert all(hasattr(module, export) for export in module.__all__)
    assert not hasattr(module, "nothing_of_the_kind")
