"""The team as its files now have it. An edit makes a new version, and the old one's runs keep theirs."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from retinue.auth.grants import is_loopback
from retinue.auth.verifier import Verifier
from retinue.config.code import resolve
from retinue.config.folders import INSTRUCTIONS
from retinue.config.load import TEAM_FILES, LoadedTeam, load_team
from retinue.config.schema import TeamConfig
from retinue.config.schema.base import is_expression
from retinue.errors import InputError, RetinueError
from retinue.journal.open import open_store
from retinue.run.expiry import restart_expired_runs
from retinue.run.runner import Runner
from retinue.run.service import RunService
from retinue.serve.problems import log
from retinue.team_code import Stamp, imported_files, stamp_of

POLL_SECONDS = 0.15
RETRY_SECONDS = 2
"""What mends a broken edit may be a file that is not watched yet, so loading is tried again this often."""


@dataclass(frozen=True)
class Source:
    """What the command line named."""

    team: Path
    overlays: Sequence[Path] = ()
    settings: Sequence[str] = ()

    @property
    def files(self) -> list[Path]:
        """As they were given, since a deployment may swap the target of a link."""
        team = [self.team / name for name in TEAM_FILES] if self.team.is_dir() else [self.team]
        return [*team, *self.overlays]

    def load(self) -> LoadedTeam:
        return load_team(self.team, self.overlays, self.settings)


@dataclass(frozen=True)
class Version:
    runner: Runner
    verifier: Verifier | None
    since: float = field(default_factory=time.time)
    opened: AsyncExitStack = field(default_factory=AsyncExitStack)


class Versions:
    """Inside `async with`, `current` is open and follows the files. A mounted app has none to follow."""

    current: Version

    def __init__(self, source: Source | None, first: LoadedTeam, address: str) -> None:
        self.address = address
        self.is_mounted = source is None
        self.store = open_store(first.config.database)
        self.service = RunService(self.store, concurrency=lambda: self.config.serve.concurrency)
        self.names: set[str] = set()
        """What the team has been called. Its runs stay within reach after a renaming."""
        self.fault: str | None = None
        """Why the latest edit is not in use."""
        self._source = source
        self._first = first
        self._stamps: dict[Path, Stamp] = {}

    @property
    def config(self) -> TeamConfig:
        return self.current.runner.config

    async def __aenter__(self) -> Self:
        self._watch([*(self._source.files if self._source else ()), *_files_of(self._first)])
        async with AsyncExitStack() as opening:
            opening.push_async_callback(self.store.aclose)
            self.current = await self._open(lambda: self._first)
            opening.push_async_callback(lambda: self.current.opened.aclose())
            self.service.runner = self.current.runner
            await opening.enter_async_context(self.service.connected(self.config))
            opening.push_async_callback(self.service.aclose)
            self._opened = opening.pop_all()
        chores = self._follow_edits(), restart_expired_runs(self.service)
        self._chores = list(map(asyncio.create_task, chores))
        return self

    async def __aexit__(self, *exception: object) -> None:
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        await self._opened.aclose()

    async def _follow_edits(self) -> None:
        seen, tried_at = dict(self._stamps), 0.0
        while self._source:
            await asyncio.sleep(POLL_SECONDS)
            self._watch(imported_files())
            before, seen = seen, {path: stamp_of(path) for path in self._stamps}
            is_due = seen != self._stamps or (self.fault and time.monotonic() > tried_at + RETRY_SECONDS)
            if is_due and seen == before:  # a file that still changes may be half written
                self._stamps = dict(seen)
                await self._reload(self._source)
                tried_at = time.monotonic()

    async def _reload(self, source: Source) -> None:
        try:
            new = await self._open(source.load)
        except Exception as error:
            if self.fault != str(error):
                is_bug = not isinstance(error, RetinueError)
                log.error("The edit is not in use, and the team stays as it was.\n%s", error, exc_info=is_bug)
            self.fault = str(error)
            return
        old, self.current, self.fault = self.current, new, None
        self.service.runner = new.runner
        for warning in new.runner.loaded.warnings:
            log.warning("%s", warning)
        log.info("Reloaded %s.", self.config.name)
        await old.opened.aclose()  # its runs hold open what they still need

    async def _open(self, load: Callable[[], LoadedTeam]) -> Version:
        runner = await asyncio.to_thread(lambda: self._runner_for(load()))
        config = runner.config
        self._watch([*imported_files(), *_files_of(runner.loaded)])
        verifier = Verifier.for_team(config, self._audiences(config)) if config.serve.authentication else None
        version = Version(runner, verifier)
        if config.broker is None:
            await version.opened.enter_async_context(runner.team.at_work())
        if config.oauth_service and verifier:
            from retinue.serve.token_service import keeping_token_service

            await version.opened.enter_async_context(keeping_token_service(config))
        self.names.add(config.name)
        return version

    def _runner_for(self, loaded: LoadedTeam) -> Runner:
        config, first = loaded.config, self._first.config
        check_exposure(config, self.address)
        for key in ("database", "broker", *(["name"] if first.broker else [])):
            if getattr(config, key) != getattr(first, key):
                raise InputError(f"A change to `{key}` needs a restart.")
        _pin_code(config)
        return Runner(loaded, self.store)

    def _audiences(self, config: TeamConfig) -> list[str]:
        local = [self.address, self.address.replace("127.0.0.1", "localhost")]
        bases = [config.serve.url.rstrip("/")] if config.serve.url else local
        return [base + path for base in bases for path in ("", "/", "/mcp", "/a2a")]

    def _watch(self, paths: Iterable[Path]) -> None:
        for path in paths:
            if path not in self._stamps:
                self._stamps[path] = stamp_of(path)


def check_exposure(config: TeamConfig, address: str) -> None:
    if not (config.serve.authentication or is_loopback(address)):
        raise InputError(
            f"Other machines could reach {address}, so callers need authentication. Add to the team file:\n"
            "  serve: {authentication: true}\n"
            '  oauth_service: {clients: {NAME: {oauth_scopes: ["team:run"]}}}\n'
            "Then `retinue auth token TEAM NAME` prints a token. Or listen on 127.0.0.1."
        )


def _pin_code(config: TeamConfig) -> None:
    """A run looks these up at each use, and would so meet edits that were made after it began."""
    session = config.session
    session.policy, session.stop_when = resolve(session.policy), resolve(session.stop_when)
    config.workflow = resolve(config.workflow)
    for agent in config.agents:
        agent.prompt_function, agent.output_schema = (
            resolve(agent.prompt_function),
            resolve(agent.output_schema),
        )
    for tool in config.tools.values():
        tool.function = resolve(tool.function)
    named = config.tools, config.tool_services, config.named_sources, config.remote_agents
    permissions = (config.workspace.write, config.workspace.commands) if config.workspace else ()
    sections: list[Any] = [*(section for each in named for section in each.values()), *permissions]
    for section in sections:
        if section and not is_expression(section.approval):
            section.approval = resolve(section.approval)


def _files_of(loaded: LoadedTeam) -> set[Path]:
    """With each agent's folder, in which a settings file may turn up."""
    folders = {file.parent for file in loaded.files if file.name.lower() == INSTRUCTIONS}
    return {*loaded.files, *(folder for folder in folders if loaded.path and folder != loaded.path.parent)}
