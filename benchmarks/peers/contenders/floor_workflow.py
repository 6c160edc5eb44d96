"""No framework and no journal: the workflow's 25 requests, made with aiohttp."""

import asyncio
import json

import aiohttp

from contenders import CRITIC, PLANNER, REQUEST, RESEARCHER, WRITER, Job, Setup


async def prepare(setup: Setup) -> Job:
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def ask(prompt: str, request: str) -> str:
        messages = [{"role": "system", "content": prompt}, {"role": "user", "content": request}]
        body = {"model": "bench", "messages": messages}
        async with http.post(f"{setup.url}/chat/completions", json=body) as response:
            return str((await response.json())["choices"][0]["message"]["content"])

    async def job(session: str) -> str:
        topics = json.loads(await ask(PLANNER, REQUEST))["topics"]
        notes = await asyncio.gather(*(ask(RESEARCHER, topic) for topic in topics))
        review = {"passed": False, "advice": ""}
        while not review["passed"]:
            draft = await ask(WRITER, f"{notes} {review['advice']}")
            review = json.loads(await ask(CRITIC, draft))
        return draft

    return job
