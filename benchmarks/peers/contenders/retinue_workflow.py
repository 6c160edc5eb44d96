"""Plan, research 20 topics at once, then write and review until it passes."""

from pydantic import BaseModel

from contenders import CRITIC, PLANNER, REQUEST, RESEARCHER, WRITER, Job, Setup
from retinue import Agent, Team


class Plan(BaseModel):
    topics: list[str]


class Review(BaseModel):
    passed: bool
    advice: str


async def prepare(setup: Setup) -> Job:
    agents = [
        Agent(name="planner", system_prompt=PLANNER, output_schema=Plan),
        Agent(name="researcher", system_prompt=RESEARCHER),
        Agent(name="writer", system_prompt=WRITER),
        Agent(name="critic", system_prompt=CRITIC, output_schema=Review),
    ]
    draft = {"name": "draft", "agent": "writer", "input": "{{ notes }} {{ review.advice if review }}"}
    workflow = [
        {"name": "plan", "agent": "planner"},
        {"name": "notes", "for_each": "plan.topics", "steps": [{"agent": "researcher"}]},
        {"repeat": [draft, {"name": "review", "agent": "critic"}], "until": "review.passed", "at_most": 3},
        {"output": "{{ draft }}"},
    ]
    team = Team(agents=agents, workflow=workflow, llm={"base_url": setup.url, "model": "bench"})

    async def job(session: str) -> str:
        return str((await team.run(REQUEST, session=session)).output)

    return job
