"""Flows decide who works next: a conversation, or a discussion in rounds."""

from retinue.config.schema import TeamConfig
from retinue.run.flows.base import Flow
from retinue.run.flows.conversation import converse
from retinue.run.flows.rounds import discuss, is_discussion


def flow_for(config: TeamConfig) -> Flow:
    return discuss if is_discussion(config.session) else converse
