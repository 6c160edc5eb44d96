"""Lays an overlay's steps over a workflow: each changes, removes or adds the step of its name."""

from collections.abc import Callable, Iterator

from retinue.config.report import Report
from retinue.config.schema.workflow import COMMON_KEYS, KEYS_BY_KIND, STEP_LISTS
from retinue.config.tree import Node, conform


def merge_steps(changes: Node, report: Report, merge: Callable[[Node, Node], None]) -> None:
    workflow = report.root.entries["workflow"]
    for change in changes.items:
        places: dict[str, Node] = {
            key: change.entries.pop(key) for key in ("before", "after") if key in change.entries
        }
        found = _find(workflow, change.name)
        if change.name is None:
            report.fault_at(change, "Give the `name` of the step to change or add.", ("workflow",))
        elif len(places) > 1 or (found and places):
            message = "Only a new step is placed, with one of `before` and `after`. Remove the key."
            report.fault_at(change, message, ("workflow", change.name))
        elif found:
            for _, step in found:
                _drop_other_kind(step, change)
                merge(step, conform(change, change.shape))  # a copy, since steps may share a name
        elif _kind(change) is None:
            _report_unknown(change.name, change, workflow, report)
        else:
            _add(change, places, workflow, report)


def _add(step: Node, places: dict[str, Node], workflow: Node, report: Report) -> None:
    if not places:
        last = workflow.items[-1]
        ends_in_output = _kind(last) == "output" and not last.name
        workflow.items.insert(len(workflow.items) - ends_in_output, step)
    for side, neighbour in places.items():
        if not (found := _find(workflow, neighbour.text or "")):
            _report_unknown(neighbour.text or "", neighbour, workflow, report)
        for holder, other in found:
            holder.items.insert(holder.items.index(other) + (side == "after"), conform(step, step.shape))


def _drop_other_kind(step: Node, change: Node) -> None:
    """An overlay that turns an agent's step into a tool's, say, leaves none of the agent's keys."""
    old, new = _kind(step), _kind(change)
    if old and new and new != old and new not in KEYS_BY_KIND[old]:
        kept = {*COMMON_KEYS, *KEYS_BY_KIND[new]} - {old}
        step.value = {key: entry for key, entry in step.entries.items() if key in kept}


def _kind(step: Node) -> str | None:
    given = {key for key, entry in step.entries.items() if entry.value is not None}
    return next((kind for kind in KEYS_BY_KIND if kind in given), None)


def _find(workflow: Node, name: str | None) -> list[tuple[Node, Node]]:
    return [(holder, step) for holder, step in _steps(workflow) if step.name == name]


def _steps(holder: Node) -> Iterator[tuple[Node, Node]]:
    """Each step, with the list that holds it."""
    for step in holder.items:
        yield holder, step
        for key in STEP_LISTS:
            if inner := step.child(key):
                yield from _steps(inner)


def _report_unknown(name: str, node: Node, workflow: Node, report: Report) -> None:
    names = [step.name for _, step in _steps(workflow) if step.name]
    remedy = report.suggest(name, names, "Only a step with a `name` can be changed.")
    report.fault_at(node, f"Unknown step '{name}'. {remedy}", ("workflow",))
