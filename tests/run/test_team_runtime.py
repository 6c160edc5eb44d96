import asyncio
from concurrent.futures import ThreadPoolExecutor

from retinue.config.load import build_team
from retinue.run.core.capability import Capability
from retinue.run.core.team_runtime import TeamRuntime


class Slow(Capability):
    def __init__(self):
        self.log = []

    async def open(self):
        self.log.append("opening")
        await asyncio.sleep(0.02)
        self.log.append("open")

    async def aclose(self):
        self.log.append("closing")
        await asyncio.sleep(0.02)
        self.log.append("closed")


def test_threads_and_tasks_share_one_opening():
    slow, seen = Slow(), []
    team = TeamRuntime(build_team(agents=[{"name": "clerk"}]).config, [slow])

    async def visit(delay):
        await asyncio.sleep(delay)
        async with team.at_work(with_models=False):
            await asyncio.sleep(0.001)
            seen.append(slow.log[-1])

    async def visits():
        await asyncio.gather(*(visit(number * 0.035) for number in range(6)))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: asyncio.run(visits()), range(4)))
    assert seen == ["open"] * 24
    assert slow.log == ["opening", "open", "closing", "closed"] * (len(slow.log) // 4)
