"""Plan, research 20 topics at once, then write and review until it passes.

Each node is an agent, as each of Retinue's steps is. With `--bare`, it is only a call to the model.
"""

import operator
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypedDict

import aiosqlite
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel

from contenders import CRITIC, PLANNER, REQUEST, RESEARCHER, WRITER, Job, Setup


class Plan(BaseModel):
    topics: list[str]


class Review(BaseModel):
    passed: bool
    advice: str


class State(TypedDict, total=False):
    request: str
    topics: list[str]
    notes: Annotated[list[str], operator.add]
    draft: str
    passed: bool
    advice: str


Speaker = Callable[[str], Awaitable[Any]]


def agent(model: ChatOpenAI, prompt: str, shape: type[BaseModel] | None) -> Speaker:
    graph = create_agent(model, system_prompt=prompt, response_format=shape and ProviderStrategy(shape))

    async def ask(request: str) -> Any:
        state = await graph.ainvoke({"messages": [("user", request)]})
        return state["structured_response"] if shape else state["messages"][-1].content

    return ask


def bare_call(model: ChatOpenAI, prompt: str, shape: type[BaseModel] | None) -> Speaker:
    runnable = model.with_structured_output(shape) if shape else model

    async def ask(request: str) -> Any:
        reply = await runnable.ainvoke([("system", prompt), ("user", request)])
        return reply if shape else reply.content

    return ask


async def prepare(setup: Setup) -> Job:
    model = ChatOpenAI(
        model="bench", base_url=setup.url, api_key="none", http_async_client=setup.http_client()
    )
    speaker = bare_call if setup.bare else agent
    planner, critic = speaker(model, PLANNER, Plan), speaker(model, CRITIC, Review)
    researcher, writer = speaker(model, RESEARCHER, None), speaker(model, WRITER, None)

    async def plan(state: State) -> dict[str, Any]:
        return dict(await planner(state["request"]))

    async def research(topic: str) -> dict[str, Any]:
        return {"notes": [await researcher(topic)]}

    async def write(state: State) -> dict[str, Any]:
        return {"draft": await writer(f"{state['notes']} {state.get('advice', '')}")}

    async def review(state: State) -> dict[str, Any]:
        return dict(await critic(state["draft"]))

    async def fan_out(state: State) -> list[Send]:
        return [Send("research", topic) for topic in state["topics"]]

    async def again(state: State) -> str:
        return END if state["passed"] else "write"

    graph = StateGraph(State)
    for node in (plan, research, write, review):
        graph.add_node(node)
    graph.add_edge(START, "plan")
    graph.add_conditional_edges("plan", fan_out)
    graph.add_edge("research", "write")
    graph.add_edge("write", "review")
    graph.add_conditional_edges("review", again)
    workflow = graph.compile(checkpointer=AsyncSqliteSaver(await aiosqlite.connect("history.db")))

    async def job(session: str) -> str:
        state = await workflow.ainvoke({"request": REQUEST}, {"configurable": {"thread_id": session}})
        return str(state["draft"])

    return job
