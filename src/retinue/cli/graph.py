"""`graph`."""

from retinue.cli.options import Overlays, Settings, TeamArgument, load
from retinue.cli.terminal import write
from retinue.console.graph import team_graph
from retinue.console.mermaid import mermaid


def graph(team: TeamArgument, overlays: Overlays = None, settings: Settings = None) -> None:
    """Write a team's workflow, agents, tools and scopes as a Mermaid flowchart."""
    write(mermaid(team_graph(load(team, overlays, settings).config)))
