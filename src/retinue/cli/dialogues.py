"""`protocol check`, `draw`, `keygen` and `serve`, and `simulate`."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retinue.cli import options
from retinue.cli.shutdown import StopSignals
from retinue.cli.terminal import counted, say, say_warning, write, write_json
from retinue.dialogue.table import load_table
from retinue.errors import InputError

if TYPE_CHECKING:
    from retinue.config.load import LoadedTeam
    from retinue.dialogue.simulation.plan import Plan
    from retinue.dialogue.simulation.running import Outcome

TRACE_LINES = 30

protocol = typer.Typer(no_args_is_help=True)

ProtocolArgument = Annotated[
    str, typer.Argument(metavar="FILE", help="A protocol file, or the name of a shipped protocol.")
]


@protocol.command()
def check(
    file: ProtocolArgument,
    loss: Annotated[bool, typer.Option("--loss", help="Let any message be lost.")] = False,
) -> None:
    """Look for ways in which a protocol can go wrong. Exits 1 with the shortest trace of each."""
    from retinue.dialogue import checking
    from retinue.dialogue.protocol import Protocol

    table = load_table(file)
    try:
        Protocol(table, file)
    except InputError as error:
        say_warning(f"The table is checked without its ontology, which agents will need. {error}")
    report = checking.check(table, loss=loss)
    for fault in report.faults:
        write(f"fault: {fault}")
    for warning in report.warnings:
        write(f"warning: {warning}")
    if report.faults:
        raise typer.Exit(1)
    bound = f", with up to {report.in_flight} messages in flight each way" if report.in_flight else ""
    write(f"{table.name} is sound{' under loss' * loss}: {report.situations:,} situations explored{bound}.")


@protocol.command()
def draw(
    file: ProtocolArgument,
    dot: Annotated[bool, typer.Option("--dot", help="For Graphviz instead.")] = False,
) -> None:
    """Print a protocol as a Mermaid state diagram."""
    from retinue.dialogue import drawing

    write((drawing.dot if dot else drawing.mermaid)(load_table(file)))


@protocol.command()
def keygen(
    folder: Annotated[Path, typer.Argument(help="Where the team's `keys` are kept.")],
    agents: Annotated[list[str], typer.Argument(help="The agents' names.")],
) -> None:
    """Make each agent a signing key. Keep NAME.key secret, and give NAME.pub to its peers."""
    from retinue.dialogue.keys import Keys

    for agent in agents:
        Keys().generate(agent, folder)
        say(f"Made a key for {agent} in {folder}.")


@protocol.command()
def serve(
    team: options.TeamArgument, overlays: options.Overlays = None, settings: options.Settings = None
) -> None:
    """Have a team's agents answer in their dialogue roles, until interrupted."""
    asyncio.run(_serve(options.load(team, overlays, settings)))


async def _serve(loaded: "LoadedTeam") -> None:
    from retinue.run.dialogues.roles import Roles
    from retinue.run.runner import Runner

    section = loaded.config.dialogues
    if section is None:
        raise InputError("The team plays no roles. Add a `dialogues` section with `roles`.")
    runner, signals = Runner(loaded), StopSignals()
    async with aclosing(runner.store), AsyncExitStack() as serving:
        if all(played.handler for played in section.roles):  # Then no model need be loaded.
            roles = Roles(section, runner.team, runner.store, runner.begin_move)
            await roles.open()
            serving.push_async_callback(roles.aclose)
        else:
            await serving.enter_async_context(runner.team.at_work())
        say(f"Ready: {', '.join(f'{played.agent} as {played.role}' for played in section.roles)}.")
        await signals.next()


def simulate(
    file: Annotated[Path, typer.Argument(help="A simulation file.")],
    seeds: Annotated[int | None, typer.Option(min=1, help="Try the seeds from 1 to this.")] = None,
    seed: Annotated[int | None, typer.Option(help="Run this one seed, and print its whole trace.")] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Change one of the file's parameters.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Run agents on virtual time, over a faulty network. Exits 1 with a trace at the first fault."""
    from retinue.dialogue.simulation.running import Simulation

    simulation = Simulation(_plan(file, parameter or []))
    figures: Counter[str] = Counter()
    tried = [seed] if seed is not None else range(1, (seeds or simulation.plan.seeds) + 1)
    for count, each in enumerate(tried, 1):  # noqa: B007 - the last count is reported
        outcome = simulation.run(each)
        figures.update(outcome.figures)
        if outcome.fault:
            break
    if as_json:
        last = {"seed": outcome.seed, "fault": outcome.fault, "digest": outcome.trace.digest()}
        write_json({"seeds": count, "figures": figures, **last})
    else:
        _report(outcome, count, figures, whole_trace=seed is not None)
    raise typer.Exit(1 if outcome.fault else 0)


def _plan(file: Path, parameters: list[str]) -> "Plan":
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    from retinue.config.documents import load_document
    from retinue.dialogue.simulation.plan import Plan

    plan = load_document(file, Plan)
    for parameter in parameters:
        try:
            name, value = parameter.split("=", 1)
            plan.parameters[name] = YAML(typ="safe").load(value)
        except (ValueError, YAMLError):
            raise InputError(f"Cannot read --parameter {parameter}. Write it as NAME=VALUE.") from None
    return plan


def _report(outcome: "Outcome", count: int, figures: dict[str, Any], whole_trace: bool) -> None:
    last_lines = outcome.trace.entries[-TRACE_LINES:] if outcome.fault else []
    for entry in outcome.trace.entries if whole_trace else last_lines:
        write(str(entry))
    if outcome.fault:
        write(f"Seed {outcome.seed} fails. {outcome.fault}")
        say(f"Add --seed {outcome.seed} to replay it with the whole trace.", dim=True)
        return
    write(f"No fault in {counted(count, 'seed')}.")
    for name, number in figures.items():
        write(f"  {name}: {round(number, 3):,}")
