"""The table of commands. Only the one that is asked for is imported, which keeps every start quick."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from retinue.cli.terminal import say_error
from retinue.errors import RetinueError

# By heading, then by name: the function or Typer group under retinue.cli, and its line in --help.
COMMANDS = {
    "Teams": {
        "init": ("teams:init", "Write a small team to start from."),
        "check": ("teams:check", "Check a team without calling anything."),
        "schema": ("teams:schema", "Print the team file's JSON Schema, for editors."),
        "doctor": ("doctor:doctor", "Try a team's models and services."),
        "graph": ("graph:graph", "Draw a team as Mermaid."),
    },
    "Runs": {
        "run": ("running:run", "Give a team some input and print its answer."),
        "chat": ("running:chat", "Talk with a team."),
        "batch": ("batch:batch", "Run a team once for each row of a file."),
        "resume": ("running:resume", "Continue a run that waits, failed or was interrupted."),
        "approve": ("journal:approve", "Approve what a run waits for, or answer its question."),
        "deny": ("journal:deny", "Refuse what a run waits for."),
        "cancel": ("journal:cancel", "End a run for good."),
        "runs": ("journal:runs", "List the runs in the journal."),
        "usage": ("usage:usage", "Add up tokens and cost by user, agent, model, team or day."),
        "show": ("journal:show", "Show what happened in a run."),
        "feedback": ("feedback:feedback", "Say whether a run's answer was good."),
        "cases": ("feedback:cases", "Print runs as cases for an experiment."),
        "replay": ("replay:replay", "Rerun from recorded replies, and say where the team now departs."),
        "console": ("console:console", "Watch and steer runs in a browser."),
        "experiment": ("experiment:experiment", "Find out whether a change to a team helped."),
        "improve": ("improve:improve", "Search for better instructions, and test them on unseen cases."),
    },
    "Tools and dialogues": {
        "tools": ("tools:app", "Search a tool registry, or approve a tool's code."),
        "documents": ("documents:app", "Search a team's documents."),
        "protocol": ("dialogues:protocol", "Check or draw a dialogue protocol, or serve its roles."),
        "simulate": ("dialogues:simulate", "Run agents on virtual time, over a faulty network."),
    },
    "Services": {
        "up": ("services:up", "Start a team's services."),
        "status": ("services:status", "Say which of a team's services are up."),
        "down": ("services:down", "Stop the services that `up` started."),
        "auth": ("auth:app", "Sign in to a server, or get a client's secret or a token."),
        "serve": ("serving:serve", "Serve a team over REST, chat completions, MCP and A2A."),
        "worker": ("cluster:worker", "Work on a team's queued runs."),
        "database": ("database:app", "Copy, export or prune the journal, or erase a user from it."),
    },
}


def main() -> None:
    try:
        _app_for(sys.argv[1:2])(prog_name="retinue")
    except RetinueError as error:
        say_error(str(error))
        sys.exit(error.exit_status)


def _app_for(wanted: list[str]) -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_retinue)
    for heading, commands in COMMANDS.items():
        for name, (place, summary) in commands.items():
            if name not in wanted:
                app.command(name, help=summary, rich_help_panel=heading)(lambda: None)
                continue
            module, _, attribute = place.partition(":")
            command = getattr(import_module(f"retinue.cli.{module}"), attribute)
            if isinstance(command, typer.Typer):
                app.add_typer(command, name=name, help=summary)
            else:
                app.command(name)(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"retinue {version('retinue')}")
        raise typer.Exit


def _retinue(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Run teams of AI agents that are declared in a YAML file."""
