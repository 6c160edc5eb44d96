"""Checks a workflow before any model is paid: its agents, tools, names and fields, and its loops."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from retinue.config.access import held_scopes
from retinue.config.expressions import (
    ITEM,
    as_template,
    is_method_of_text,
    paths_in,
    template_fault,
    templates_in,
)
from retinue.config.report import Report
from retinue.config.schema import Agent, TeamConfig
from retinue.config.schema.files import WORKSPACE
from retinue.config.schema.workflow import (
    COMMON_KEYS,
    CONTEXT,
    ERROR,
    INPUT,
    KEYS_BY_KIND,
    USER,
    Step,
    present,
    removed_names,
    walk,
)
from retinue.config.symbols import is_async, keywords_of
from retinue.config.template_code import CODE, equalities_in
from retinue.config.tool_checks import known_tools
from retinue.config.value_types import ANY, TEXT, AnswerTypes, Missing, Type, list_of, mapping_of
from retinue.errors import InputError

_NAME = re.compile(r"[^\W\d]\w*")
_PLAIN_STRING = re.compile(r"'[^'\\]*'|\"[^\"\\]*\"")
_IN_SINGLE_BRACES = re.compile(r"(?<![{$])\{(([^\W\d]\w*)[\w.]*)\}")
_RESERVED = {INPUT, CONTEXT, ERROR, "true", "false", "none", "True", "False", "None", "loop", "self", "not"}
_ROUNDS_KEYS = ("turn_order", "max_turns", "policy", "stop_on", "stop_when")
_NEEDED = {"if": "then", "for_each": "steps"}


@dataclass
class Known:
    """What a step can read."""

    types: dict[str, Type]
    previous: Type = ANY
    unsure: dict[str, str] = field(default_factory=dict)
    """Names that have no value at first, or none at all, and why. They need a guard."""
    guarded: frozenset[str] = frozenset()
    """The names that an enclosing `if` has looked at."""
    has_ended: bool = False

    def copy(self, **changes: Any) -> "Known":
        return replace(self, **{"types": dict(self.types), "unsure": dict(self.unsure), **changes})

    def define(self, name: str, value: Type) -> None:
        self.types[name] = value
        self.unsure.pop(name, None)

    def type_of(self, expression: str) -> Type:
        """Only a plain path, such as `review.passed`, has a known type. Its faults are reported elsewhere."""
        name, *fields = path = expression.split(".")
        if name in self.types and all(map(_NAME.fullmatch, path)):
            with suppress(Missing, InputError):
                return self.types[name].at(fields)
        return ANY

    def include(self, other: "Known", names: Iterable[str]) -> None:
        """These names may also have been given a value on another path."""
        for name in names:
            if name in other.types and name not in other.unsure:
                self.define(name, self.types.get(name, Type()) | other.types[name])


def check_workflow(team: TeamConfig, report: Report) -> None:
    if team.workflow is None:
        return
    for key in _ROUNDS_KEYS:
        if getattr(team.session, key):
            report.fault("The workflow decides who works next. Remove this, or `workflow`.", "session", key)
    here = report.under("workflow")
    if not isinstance(team.workflow, list):
        if is_async(team.workflow) is False:
            here.fault("A workflow function awaits its steps. Define it with `async def`.")
    elif not present(team.workflow):
        if not report.faults:
            here.fault("The workflow has no steps. Add one, such as {agent: writer}.")
    else:
        _Checker(team, team.workflow).check(here)


class _Checker:
    def __init__(self, team: TeamConfig, steps: list[Step]) -> None:
        self._team, self._steps = team, steps
        self._agents = {agent.name: agent for agent in team.agents}
        self._answers = AnswerTypes(self._agents)
        self._needs = known_tools(team)
        self._callable = [tool for name in self._needs for tool in team.tool_groups.get(name, [name])]
        self._names = {step.name for step in walk(steps) if step.name}
        self._removed = removed_names(steps)

    def check(self, report: Report) -> None:
        given = {INPUT: TEXT | list_of(ANY), CONTEXT: ANY, USER: TEXT}
        known = Known(given | dict.fromkeys(self._removed, ANY))
        known.unsure = dict.fromkeys(self._removed, "its step is removed")
        self._sequence(self._steps, known, report)

    def _sequence(self, steps: list[Step], known: Known, report: Report) -> Type:
        _check_names_differ(((position, [step]) for position, step in enumerate(steps)), report)
        for position, step in enumerate(steps):
            if step.remove:
                continue
            if known.has_ended:
                report.fault(
                    "This step is never reached, since an `output` before it ends the steps. "
                    "Move it up, or give that `output` a `name`.",
                    position,
                )
                known.has_ended = False
            known.previous = self._step(step, known, report.under(position))
        return known.previous

    def _step(self, step: Step, known: Known, report: Report) -> Type:
        before = known.previous
        value = self._value(step, known, report) if _check_keys(step, report) else ANY
        if step.fallback is not None:
            inside = known.copy(previous=before, has_ended=False)
            inside.define(ERROR, TEXT)
            value |= self._sequence(step.fallback, inside, report.under("fallback"))
            known.has_ended = False
        if step.name:
            _check_name(step.name, report.under("name"))
            ends_early = step.kind != "output" and any(s.kind == "output" for s in walk([step]))
            known.define(step.name, value | ANY if ends_early and step.kind != "for_each" else value)
            known.has_ended = False
        return value

    def _value(self, step: Step, known: Known, report: Report) -> Type:
        """Check what is particular to the step's kind. Returns the type of its value."""
        for key in ("input", "arguments", "ask", "output"):
            self._templates(getattr(step, key), known, report.under(key))
            _check_single_braces(getattr(step, key), known, report.under(key))
        match step.kind:
            case "agent":
                return self._answers.of(agent.name) if (agent := self._agent(step, report)) else ANY
            case "tool":
                self._tool(step, report)
                return ANY
            case "ask":
                return TEXT
            case "output":
                known.has_ended = True
                return mapping_of(dict.fromkeys(step.output, ANY)) if isinstance(step.output, dict) else ANY
            case "if":
                return self._if(step, known, report)
            case "for_each":
                return self._for_each(step, known, report)
            case "parallel":
                return self._parallel(step.parallel or [], known, report.under("parallel"))
            case "repeat":
                return self._repeat(step, known, report)
            case _:
                return self._sequence(step.steps, known, report.under("steps"))

    def _if(self, step: Step, known: Known, report: Report) -> Type:
        tested = self._expression(step.if_ or "", known, report.under("if"))
        then, otherwise = (known.copy(guarded=known.guarded | tested) for _ in range(2))
        value = self._sequence(step.then, then, report.under("then"))
        value |= self._sequence(step.else_, otherwise, report.under("else"))
        for branch, steps in ((then, step.then), (otherwise, step.else_)):
            if not branch.has_ended:
                known.include(branch, _defined(steps))
        known.has_ended = then.has_ended and otherwise.has_ended
        return value

    def _for_each(self, step: Step, known: Known, report: Report) -> Type:
        item = ANY
        if isinstance(step.for_each, str):
            self._expression(step.for_each, known, report.under("for_each"), is_condition=False)
            item = self._item_type(step.for_each, known, report.under("for_each"))
        else:
            self._templates(step.for_each, known, report.under("for_each"))
        _check_name(step.as_, report.under("as"))
        inside = known.copy(previous=item)
        inside.define(step.as_, item)
        return list_of(self._sequence(step.steps, inside, report.under("steps")))

    def _item_type(self, expression: str, known: Known, report: Report) -> Type:
        path = expression.strip("{} \n")
        value = known.type_of(path)
        if item := value.item():
            return item
        report.fault(
            f"`{path}` is {value.in_words()}, not a list. Name a list, such as a field of an "
            "agent's `output_schema`."
        )
        return ANY

    def _parallel(self, steps: list[Step], known: Known, report: Report) -> Type:
        _check_names_differ(((position, _reachable([step])) for position, step in enumerate(steps)), report)
        before, values = known.copy(), dict[str, Type]()
        for position, step in enumerate(steps):
            if not step.remove:
                values[step.label] = self._step(step, branch := before.copy(), report.under(position))
                known.include(branch, _defined([step]))
        return mapping_of(values) if len(values) == len(present(steps)) else ANY

    def _repeat(self, step: Step, known: Known, report: Report) -> Type:
        body = step.repeat or []
        if step.at_most is None and "at_most" not in report.set_aside:
            report.fault("This loop has no bound. Add `at_most`, such as `at_most: 3`.")
        for inner in _reachable(body):
            if inner.name:  # It may be read in a later round.
                is_simple = inner.kind == "agent" and inner.agent in self._agents and not inner.fallback
                later = self._answers.of(inner.agent or "") if is_simple else ANY
                if inner.name not in known.types:
                    known.unsure[inner.name] = "the first round has not reached its step yet"
                known.types[inner.name] = known.types.get(inner.name, Type()) | later
        known.previous = ANY
        value = self._sequence(body, known, report.under("repeat"))
        if step.until:
            after = known.copy(guarded=known.guarded | self._removed)
            self._expression(step.until, after, report.under("until"))
            name = step.until.strip("{} \n")
            answer = known.type_of(name)
            if any(inner.name == name for inner in present(body)) and answer.is_only("object"):
                report.fault(
                    f"`{name}` is a mapping, which is always true. Name one of its fields, as in "
                    f"`{name}.{next(iter(answer.fields()), 'passed')}`.",
                    "until",
                )
        elif "at_limit" in step.written:
            report.fault("Without `until`, the loop always takes `at_most` rounds. Remove this.", "at_limit")
        return value

    def _agent(self, step: Step, report: Report) -> Agent | None:
        assert step.agent is not None
        if step.agent not in self._agents:
            report.unknown("agent", step.agent, self._agents, "agent", remedy="Or add it under `agents`.")
        return self._agents.get(step.agent)

    def _tool(self, step: Step, report: Report) -> None:
        team, name, here = self._team, step.tool or "", report.under("tool")
        agent = self._agent(step, report) if step.agent is not None else None
        sources = {*team.mcp_servers, *team.openapi}
        if step.agent is not None and agent is None:
            return
        if name in team.tool_groups:
            here.fault(
                f"'{name}' is no tool itself. Name one of its tools: {', '.join(team.tool_groups[name])}."
            )
            return
        # An agent lists documents or the workspace, and gets their tools.
        listed = next((group for group, tools in team.tool_groups.items() if name in tools), name)
        listed = name if name in self._needs else listed
        if listed not in self._needs:  # Only a server can tell which tools it has.
            if not (agent and sources and {name, *sources} & {*agent.tool_names}):
                remedy = "A server's tool needs an `agent` that lists it." if sources else ""
                here.unknown("tool", name, self._callable, remedy=remedy or "Or declare it under `tools`.")
        elif agent is None:
            if self._needs[listed] or name not in team.tools:
                here.fault(f"Only an agent may call '{name}'. Add `agent`, naming one that has the tool.")
        elif listed not in agent.tool_names:
            entry = "it" if listed == name else f"'{listed}'"
            here.fault(f"'{agent.name}' may not call '{name}'. Add {entry} to that agent's `tools`.")
        elif lacking := sorted(self._scopes(listed, name) - held_scopes(agent)):
            here.fault(
                f"'{agent.name}' may not call '{name}' without the scope {', '.join(lacking)}. "
                "Add that to its `oauth_scopes`, or name another agent."
            )
        if name in team.tools and not team.hooks.tool_call and not team.tools[name].parameters:
            _check_arguments(step, keywords_of(team.tools[name].function), report)

    def _scopes(self, listed: str, tool: str) -> frozenset[str]:
        workspace, needs = self._team.workspace, self._needs[listed]
        if not workspace or listed != WORKSPACE:
            return needs
        own = {"write_file": workspace.write, "edit_file": workspace.write, "run_command": workspace.commands}
        return needs.union(permission.oauth_scopes) if (permission := own.get(tool)) else needs

    def _expression(
        self, expression: str, known: Known, report: Report, is_condition: bool = True
    ) -> frozenset[str]:
        """Returns the names that it reads."""
        template = as_template(expression)
        if cause := template_fault(template):
            report.fault(f"This is not a valid expression: {cause}. Write one such as `review.score > 7`.")
            return frozenset()
        self._paths(template, known, report, is_condition)
        return frozenset(path.partition(".")[0] for path in paths_in(template))

    def _templates(self, written: Any, known: Known, report: Report) -> None:
        for keys, template in templates_in(written):
            if cause := template_fault(template):
                report.fault(
                    f"This is not a valid template: {cause}. Write a value as {{{{ name }}}}, and put other "
                    "double braces between {% raw %} and {% endraw %}.",
                    *keys,
                )
            else:
                self._paths(template, known, report.under(*keys))

    def _paths(self, template: str, known: Known, report: Report, is_condition: bool = False) -> None:
        _check_choices(template, known, report)
        for path in sorted(paths_in(template)):
            name, *fields = path.split(".")
            if name not in known.types:
                self._report_unknown(name, known, report)
                continue
            is_guarded = name in known.guarded or (is_condition and not fields) or _guards(template, name)
            if name in known.unsure and not is_guarded:
                report.fault(
                    f"'{name}' has no value here: {known.unsure[name]}. "
                    f"Write {{{{ {path.partition(f'.{ITEM}')[0]} if {name} }}}}, or do without it."
                )
            if fields and re.search(rf"\.{fields[-1]}\s*\(", template):
                *fields, method = fields  # such as `strip()`
                owner = ".".join([name, *fields])
                if known.type_of(owner).is_only("string") and not is_method_of_text(method):
                    report.fault(
                        f"`{owner}` is text, which has no method '{method}'. Try a filter, as in `| upper`."
                    )
            try:
                known.types[name].at(fields)
            except Missing as missing:
                owner = ".".join([name, *fields[: missing.depth]]).replace(f".{ITEM}", "[n]")
                if owner == INPUT:
                    report.fault(
                        f"`{INPUT}` is text, so it has no field '{missing.name}'. Pass that as a context "
                        f"variable or a batch's column, and write {CONTEXT}.{missing.name}."
                    )
                else:
                    report.fault(missing.explain(owner, report))
            except InputError as error:
                report.fault(str(error))

    def _report_unknown(self, name: str, known: Known, report: Report) -> None:
        if name in self._names:
            report.fault(
                f"'{name}' cannot have a value here: its step comes later, runs beside this one, or is "
                "inside a `for_each` or `fallback`. Move a step, or read the value of the step that holds it."
            )
        else:
            remedy = f"A context variable is written {CONTEXT}.{name}."
            # A name that only resembles `user`, such as customer, is likelier a context variable.
            report.unknown("name", name, [each for each in known.types if each != USER], remedy=remedy)


def _check_keys(step: Step, report: Report) -> bool:
    """Returns whether the step is of a known kind."""
    if step.kind is None:
        if not report.faults:  # or its key was at fault, and has been set aside
            report.fault(f"This step does nothing. Give it one of: {', '.join(KEYS_BY_KIND)}.")
        return False
    for key in sorted(step.written - {step.kind, *KEYS_BY_KIND[step.kind], *COMMON_KEYS}):
        homes = [f"`{kind}`" for kind, keys in KEYS_BY_KIND.items() if key in keys]
        remedy = (
            "Make it a step of its own." if key in KEYS_BY_KIND else f"It goes with {' or '.join(homes)}."
        )
        report.fault(f"This does not go with `{step.kind}`. {remedy}", key)
    needed = _NEEDED.get(step.kind)
    if needed and needed not in step.written and not report.faults:
        report.fault(f"`{step.kind}` needs `{needed}`, with a list of steps.")
    return True


def _check_choices(template: str, known: Known, report: Report) -> None:
    """A comparison with a misspelt choice is silently false."""
    for sides in equalities_in(template):
        for path, written in (sides, sides[::-1]):
            if path in paths_in(template) and _PLAIN_STRING.fullmatch(written):
                choices = [each for each in known.type_of(path).choices() or () if isinstance(each, str)]
                if choices and written[1:-1] not in choices:
                    report.fault(f"`{path}` is never {written}. {report.suggest(written[1:-1], choices)}")


def _check_single_braces(written: Any, known: Known, report: Report) -> None:
    if isinstance(written, dict | list):
        for key, entry in written.items() if isinstance(written, dict) else enumerate(written):
            _check_single_braces(entry, known, report.under(key))
    elif isinstance(written, str):
        for path, name in _IN_SINGLE_BRACES.findall(CODE.sub("", written)):
            if name in known.types:
                report.warn(f"{{{path}}} is plain text. To insert its value, write {{{{ {path} }}}}.")


def _check_name(name: str, report: Report) -> None:
    if name in _RESERVED:
        report.fault(f"Templates already have the word '{name}'. Choose another name.")
    elif not _NAME.fullmatch(name):
        fitting = re.sub(r"\W|^(?=\d)", "_", name)
        report.fault(f"A template could not read '{name}'. Use letters, digits and _, as in '{fitting}'.")


def _check_names_differ(entries: Iterable[tuple[int, list[Step]]], report: Report) -> None:
    positions: dict[str, int] = {}
    for position, steps in entries:
        for name in {step.name for step in present(steps) if step.name}:
            if positions.setdefault(name, position) != position:
                report.fault(f"Two steps here are named '{name}'. Rename one.", position)


def _check_arguments(step: Step, required_by_name: Mapping[str, bool] | None, report: Report) -> None:
    if required_by_name is None:
        return
    unknown = [name for name in step.arguments if name not in required_by_name]
    for name in unknown:
        remedy = report.suggest(name, required_by_name) or "It takes none."
        report.fault(f"'{step.tool}' has no argument '{name}'. {remedy}", "arguments", name)
    for name, is_required in required_by_name.items():
        if is_required and name not in step.arguments and not unknown:
            report.fault(f"'{step.tool}' needs the argument '{name}'. Add it under `arguments`.", "tool")


def _reachable(steps: list[Step]) -> list[Step]:
    """The steps whose names can be read after these. Those of items and fallbacks stay inside."""
    found = []
    for step in present(steps):
        keys = () if step.kind == "for_each" else ("then", "else", "steps", "parallel", "repeat")
        found += [step, *(inner for key in keys for inner in _reachable(step.inner(key)))]
    return found


def _defined(steps: list[Step]) -> set[str]:
    return {step.name for step in _reachable(steps) if step.name}


def _guards(template: str, name: str) -> bool:
    """Whether the template asks if the name has a value."""
    tested = rf"\b(?:if|elif|and|or|not)\s+\(?{name}\b(?!\s*[.\[])"
    asked = rf"\b{name}\s*(?:\|\s*(?:default|d)\b|\s(?:is|and|or)\b)"
    return re.search(f"{tested}|{asked}", template) is not None
