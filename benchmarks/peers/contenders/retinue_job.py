"""The journal is always on, and `add` is not marked idempotent, so its intent is synced to disk."""

from contenders import REQUEST, ROUTER, SPECIALIST, Job, Setup, add
from retinue import Agent, Team
from retinue.events import TextStreamed


async def prepare(setup: Setup) -> Job:
    router = Agent(name="router", system_prompt=ROUTER, handoffs=["specialist"])
    specialist = Agent(name="specialist", system_prompt=SPECIALIST, tools=[add])
    team = Team(agents=[router, specialist], llm={"base_url": setup.url, "model": "bench"})

    async def job(session: str) -> str:
        return str((await team.run(REQUEST, session=session)).output)

    async def streamed(session: str) -> str:
        events = team.stream(REQUEST, session=session)
        return "".join([event.text async for event in events if isinstance(event, TextStreamed)])

    return streamed if setup.stream else job
