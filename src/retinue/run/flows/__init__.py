"""Flows decide who works next: a conversation, a discussion in rounds, or a workflow."""

from retinue.config.schema import TeamConfig
from retinue.run.flows.base import Flow
from retinue.run.flows.conversation import converse
from retinue.run.flows.rounds import discuss, is_discussion


def flow_for(config: TeamConfig) -> Flow:
    if config.workflow is not None:
        from retinue.run.flows.workflow import run_workflow

        return run_workflow
    return discuss if is_discussion(config.session) else converse
