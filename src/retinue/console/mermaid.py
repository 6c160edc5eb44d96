"""Writes a team's graph as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from retinue.console.graph import Edge, Graph, Node
from retinue.console.workflow_graph import StepNode, WorkflowGraph

ARROWS = {
    "handoff": "==>|hands off|",
    "delegation": "-.->|asks|",
    "dialogue": "-.->|opens a dialogue with|",
    "next": "-->|then|",
    "tool": "---",
}
SHAPES = {"agent": '(["{}"])', "tool": '["{}"]'}
STEP_SHAPES = {"start": '(("{}"))', "end": '(("{}"))', "if": '{{"{}"}}', "until": '{{"{}"}}', **SHAPES}
VERBS = {"agent": "holds", "tool": "needs"}

# Mermaid reads HTML, Markdown and icons in a label. Only the punctuation of snake_case and NAME:use is safe.
_MARKUP = re.compile(r"[^\w ,:] | (?<![^\W_])_ | _(?![^\W_]) | :(?![a-z]+(,[ ]|$))", re.VERBOSE)


def mermaid(graph: Graph) -> str:
    if graph.workflow:
        return "\n    ".join(["flowchart LR", *_workflow(graph.workflow), *_beside_workflow(graph)])
    lines = ["flowchart LR", *map(_node, graph.nodes.values()), *map(_edge, graph.edges.values())]
    return "\n    ".join(lines)


def _workflow(workflow: WorkflowGraph) -> Iterator[str]:
    yield from _steps_inside(None, workflow.nodes)
    for edge in workflow.edges:
        yield f"{edge.source} -->{f'|{edge.label}|' if edge.label else ''} {edge.target}"


def _steps_inside(holder: str | None, nodes: list[StepNode]) -> Iterator[str]:
    for node in (node for node in nodes if node.inside == holder):
        label = "<br>".join(map(_as_text, filter(None, [node.name, node.note])))
        yield node.id + STEP_SHAPES.get(node.kind, '[/"{}"/]').format(label)
        if node.kind == "for_each":
            yield f'subgraph {node.id}_items ["each item"]'
            yield from (f"    {line}" for line in _steps_inside(node.id, nodes))
            yield "end"


def _beside_workflow(graph: Graph) -> Iterator[str]:
    """The agents that have tools or pass work on. The steps already show who follows whom."""
    edges = [edge for edge in graph.edges.values() if edge.kind != "next"]
    linked = {end for edge in edges for end in (edge.source, edge.target)}
    if edges:
        yield 'subgraph team ["within a step"]'
        yield from (f"    {_node(node)}" for node in graph.nodes.values() if node.id in linked)
        yield from (f"    {_edge(edge)}" for edge in edges)
        yield "end"


def _node(node: Node) -> str:
    scopes = f"{VERBS[node.kind]} {', '.join(node.scopes)}" if node.scopes else ""
    lines = [node.name, node.note if node.kind == "tool" else "", scopes]
    return node.id + SHAPES[node.kind].format("<br>".join(map(_as_text, filter(None, lines))))


def _edge(edge: Edge) -> str:
    arrow = f'-.-x|"lacks {_as_text(", ".join(edge.lacks))}"|' if edge.lacks else ARROWS[edge.kind]
    return f"{edge.source} {arrow} {edge.target}"


def _as_text(text: str) -> str:
    return _MARKUP.sub(lambda match: f"#{ord(match[0])};", text)
