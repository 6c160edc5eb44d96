"""A person pauses or cancels a workflow while its branches work."""

import asyncio

import pytest

from retinue import Agent
from retinue.config.load import build_team
from retinue.run.runner import Runner
from retinue.run.service import RunService
from tests.support.workflows import Echo


@pytest.mark.parametrize("step", [{"agent": "a"}, {"tool": "work", "arguments": {"item": "{{ item }}"}}])
@pytest.mark.parametrize("action", ["pause", "cancel"])
async def test_no_item_begins_afterwards(step, action):
    begun, both_at_work, go_on = [], asyncio.Event(), asyncio.Event()

    async def work(item):
        begun.append(item)
        if len(begun) == 2:
            both_at_work.set()
        await go_on.wait()
        return item

    workflow = [{"for_each": list("pqrstu"), "concurrency": 2, "steps": [step]}]
    runner = Runner(
        build_team(agents=[Agent(name="a")], tools={"work": work}, workflow=workflow, llm=Echo(a=work))
    )
    service = RunService(runner.store, runner)
    run_id = await service.start("go")
    await both_at_work.wait()
    await getattr(service, action)(run_id)
    go_on.set()
    status = (await service.result(run_id)).status
    assert (status, begun) == ({"pause": "paused", "cancel": "cancelled"}[action], ["p", "q"])
    if action == "pause":
        assert (await service.resume(run_id)).output == begun == list("pqrstu")
    await service.aclose()
