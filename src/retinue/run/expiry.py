"""Sets runs going again when a wait for a person has expired. The gate then denies the call."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from retinue.errors import InputError, RetinueError
from retinue.journal.store import RunFilter
from retinue.run.backends.local import logger
from retinue.run.service import RunService

POLL_SECONDS = 1
PAGE_SIZE = 100


async def restart_expired_runs(service: RunService) -> None:
    """Watch the runs of the service's team until cancelled. Several processes may do so at once."""
    unfit: set[str] = set()
    while service.runner:
        await asyncio.sleep(POLL_SECONDS)
        where = RunFilter(
            "run", service.runner.config.name, "waiting", expired_by=time.time(), is_trial=False
        )
        with suppress(RetinueError):  # The journal or broker is away, or another process has been quicker.
            while page := await service.runs(where, PAGE_SIZE):
                where = replace(where, before=page[-1].number)
                for run_id in {run.run_id for run in page} - unfit:
                    try:
                        await service.restart(run_id)
                    except InputError as error:
                        unfit.add(run_id)
                        logger.warning(
                            "The wait of run %s has expired, and it needs a resume. %s", run_id, error
                        )
