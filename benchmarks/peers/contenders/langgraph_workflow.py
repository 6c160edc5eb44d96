"""Plan, research 20 topics at once, then write and review until it passes. Nodes call the model directly."""

import operator
from typing import Annotated, Any, TypedDict

import aiosqlite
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


async def prepare(setup: Setup) -> Job:
    model = ChatOpenAI(
        model="bench", base_url=setup.url, api_key="none", http_async_client=setup.http_client()
    )
    planner, critic = model.with_structured_output(Plan), model.with_structured_output(Review)

    async def plan(state: State) -> dict[str, Any]:
        return dict(await planner.ainvoke([("system", PLANNER), ("user", state["request"])]))

    async def research(topic: str) -> dict[str, Any]:
        return {"notes": [(await model.ainvoke([("system", RESEARCHER), ("user", topic)])).content]}

    async def write(state: State) -> dict[str, Any]:
        request = f"{state['notes']} {state.get('advice', '')}"
        return {"draft": (await model.ainvoke([("system", WRITER), ("user", request)])).content}

    async def review(state: State) -> dict[str, Any]:
        return dict(await critic.ainvoke([("system", CRITIC), ("user", state["draft"])]))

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
