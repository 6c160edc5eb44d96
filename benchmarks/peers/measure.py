"""Runs one contender in its own environment, and prints one measurement as JSON."""

import argparse
import asyncio
import json
import os
import resource
import time
from importlib import import_module

from contenders import Job, Setup

WARM_UP_JOBS = 10


async def checked(job: Job, session: str) -> None:
    answer = await job(session)
    assert "The sum is 5." in answer, answer


async def measure(options: argparse.Namespace) -> None:
    setup = Setup(options.url, options.history, options.aiohttp, options.bare, options.stream)
    job = await import_module(f"contenders.{options.contender}_{options.job}").prepare(setup)
    await checked(job, "first")
    figures = {"answered_at": time.time(), "done": 1}
    if options.jobs:
        await asyncio.gather(*(checked(job, f"warm-{n}") for n in range(WARM_UP_JOBS)))
        cpu, wall, failed = time.process_time(), time.perf_counter(), 0
        work = (checked(job, f"job-{n}") for n in range(options.jobs))
        if options.at_once:
            failed = sum(map(bool, await asyncio.gather(*work, return_exceptions=True)))
        else:
            for one in work:
                await one
        figures |= {
            "done": 1 + WARM_UP_JOBS + options.jobs,
            "failed": failed,
            "cpu_ms": (time.process_time() - cpu) * 1000 / options.jobs,
            "seconds": time.perf_counter() - wall,
            "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }
    print(json.dumps(figures), flush=True)
    os._exit(0)  # some peers leave threads behind, and shutting down is not measured


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contender")
    parser.add_argument("url")
    parser.add_argument("--job", choices=["job", "workflow"], default="job")
    parser.add_argument("--jobs", type=int, default=0)
    parser.add_argument("--at-once", action="store_true")
    parser.add_argument("--history", action="store_true")
    parser.add_argument("--aiohttp", action="store_true")
    parser.add_argument("--bare", action="store_true")
    parser.add_argument("--stream", action="store_true")
    asyncio.run(measure(parser.parse_args()))
