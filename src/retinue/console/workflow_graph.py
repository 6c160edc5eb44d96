"""A workflow as a graph of its steps, and how far a run has come in it."""

import re
from dataclasses import dataclass, field

from retinue.config.expressions import names_in
from retinue.config.schema.workflow import Step, id_part, labelled, removed_names
from retinue.run.core.state import RunState, StepState


@dataclass(slots=True)
class StepNode:
    id: str
    kind: str
    """`start`, `end`, `until`, or the kind of a step."""
    name: str
    note: str = ""
    step: str = ""
    """The `step` of its events, with `*` for an item or a round."""
    agent: str | None = None
    tool: str | None = None
    inside: str | None = None
    """The `for_each` node whose body it is in."""
    state: str = ""
    """In a run: `live`, `failed` or `done`, and empty if it has not begun."""
    times: int = 0


@dataclass(slots=True)
class StepEdge:
    source: str
    target: str
    label: str = ""


Exits = list[tuple[str, str]]
"""The nodes that lead to whatever comes next, each with the label of its arrow."""


@dataclass(slots=True)
class WorkflowGraph:
    nodes: list[StepNode] = field(default_factory=list)
    edges: list[StepEdge] = field(default_factory=list)

    def agent_pairs(self) -> list[tuple[str, str]]:
        """Which agent may work straight after which."""
        agents = {node.id: node.agent for node in self.nodes if node.kind == "agent"}
        targets: dict[str, list[str]] = {}
        for edge in self.edges:
            targets.setdefault(edge.source, []).append(edge.target)
        pairs = []
        for source, agent in agents.items():
            reached = list(targets.get(source, ()))
            for each in reached:
                if each not in agents:
                    reached += [target for target in targets.get(each, ()) if target not in reached]
                elif agent and (follower := agents[each]) and follower != agent:
                    pairs.append((agent, follower))
        return pairs


def workflow_graph(steps: list[Step]) -> WorkflowGraph:
    drawing = _Drawing(removed_names(steps))
    exits = drawing.scope(steps, [(drawing.add([], "start", "input"), "")], "")
    drawing.add(exits, "end", "output")
    return drawing.graph


def steps_taken(state: RunState) -> WorkflowGraph:
    """For a workflow in Python, whose steps are known only once they begin. One name is one node."""
    graph = WorkflowGraph([start := StepNode("s0", "start", "input")])
    by_path: dict[str, StepNode] = {}
    for step in state.workflow.values():
        began, path = step.began, _path(step, state)
        if path not in by_path:
            by_path[path] = StepNode(f"s{len(graph.nodes)}", began.kind, began.name, step=path)
            graph.nodes.append(by_path[path])
        earlier = state.workflow.get(began.after) or state.workflow.get(began.parent)
        edge = StepEdge((by_path[_path(earlier, state)] if earlier else start).id, by_path[path].id)
        if edge not in graph.edges and edge.source != edge.target:
            graph.edges.append(edge)
    return graph


def light_steps(graph: WorkflowGraph, state: RunState) -> None:
    """Mark each node with how its steps stand. One item that is still at work keeps it live."""
    by_path: dict[str, list[StepState]] = {}
    for step in state.workflow.values():
        by_path.setdefault(_path(step, state), []).append(step)
    for node in graph.nodes:
        if node.kind != "until" and (steps := by_path.get(node.step)):
            states = {"done" if step.ended else "failed" if step.failed else "live" for step in steps}
            node.state = next(name for name in ("live", "failed", "done") if name in states)
            node.times = len(steps)


def _path(step: StepState, state: RunState) -> str:
    """A step's id as its node has it: with `*` for an item, and without what tells repeats apart."""
    began = step.began
    outer = _path(state.workflow[began.parent], state) if began.parent else ""
    item = began.item if began.item in (None, "fallback") else "*"
    name = "*" if outer and re.fullmatch(r"round \d+", began.name) else id_part(began.name)
    return "/".join(filter(None, [outer, item, name]))


class _Drawing:
    def __init__(self, removed: set[str]) -> None:
        self.graph = WorkflowGraph()
        self._removed = removed
        self._inside: str | None = None
        self._outputs: Exits = []

    def add(self, entries: Exits, kind: str, name: str, note: str = "", step: str = "") -> str:
        node = StepNode(f"s{len(self.graph.nodes)}", kind, name, note, step, inside=self._inside)
        self.graph.nodes.append(node)
        self.graph.edges += [StepEdge(source, node.id, label) for source, label in entries]
        return node.id

    def scope(self, steps: list[Step], entries: Exits, path: str) -> Exits:
        """Steps that an `output` among them ends."""
        outer, self._outputs = self._outputs, []
        exits = self._sequence(steps, entries, path) + self._outputs
        self._outputs = outer
        return exits

    def _sequence(self, steps: list[Step], entries: Exits, path: str) -> Exits:
        for label, step in labelled(steps):
            entries = self._step(step, label, entries, path, keeps_output=bool(step.name))
        return entries

    def _step(self, step: Step, label: str, entries: Exits, path: str, keeps_output: bool) -> Exits:
        here, first, earlier = path + id_part(label), len(self.graph.nodes), len(self._outputs)
        exits = self._body(step, label, entries, here)
        if keeps_output:
            exits += self._outputs[earlier:]
            del self._outputs[earlier:]
        if step.fallback and first < len(self.graph.nodes):
            exits += self.scope(step.fallback, [(f"s{first}", "if it fails")], f"{here}/fallback/")
        return exits

    def _body(self, step: Step, label: str, entries: Exits, here: str) -> Exits:
        kind, inner = step.kind or "", f"{here}/"
        match kind:
            case "if":
                test = self.add(entries, kind, step.if_ or "", step=here)
                then = self._sequence(step.then, [(test, "yes")], inner)
                return then + self._sequence(step.else_, [(test, "no")], inner)
            case "for_each":
                items = step.for_each if isinstance(step.for_each, str) else "a list"
                each = self.add(entries, kind, label, f"for each {step.as_} in {items}", here)
                outer, self._inside = self._inside, each
                exits = self.scope(step.steps, [(each, "")], f"{inner}*/")
                self._inside = outer
                return exits
            case "parallel":
                fork = [(self.add(entries, kind, label, step=here), "")]
                branches = labelled(step.parallel or [])
                return [out for name, each in branches for out in self._step(each, name, fork, inner, True)]
            case "repeat":
                return self._repeat(step, label, entries, here)
            case "steps":
                return self._sequence(step.steps, entries, inner)
        notes = {"tool": f"calls {step.tool}", "ask": "asks the person", "output": "gives a value"}
        note = notes.get(kind, step.agent or "") + (f" as {step.agent}" if step.tool and step.agent else "")
        node = self.add(entries, kind, label, "" if note == label else note, here)
        self.graph.nodes[-1].agent, self.graph.nodes[-1].tool = step.agent, step.tool
        if kind != "output":
            return [(node, "")]
        self._outputs.append((node, ""))
        return []

    def _repeat(self, step: Step, label: str, entries: Exits, here: str) -> Exits:
        rounds = f"{'at most ' if step.until else ''}{step.at_most} rounds"
        start = self.add(entries, "repeat", label, rounds, here)
        exits = self._sequence(step.repeat or [], [(start, "")], f"{here}/*/")
        if step.until and names_in(step.until) & self._removed:
            return exits
        test = self.add(exits, "until", step.until or "last round", step=here)
        self.graph.edges.append(StepEdge(test, start, "no"))
        return [(test, "yes")]
