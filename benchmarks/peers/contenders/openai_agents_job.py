from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool

from contenders import REQUEST, ROUTER, SPECIALIST, Job, Setup, add


async def prepare(setup: Setup) -> Job:
    model = OpenAIChatCompletionsModel("bench", setup.openai_client())
    specialist = Agent(name="specialist", instructions=SPECIALIST, tools=[function_tool(add)], model=model)
    router = Agent(name="router", instructions=ROUTER, handoffs=[specialist], model=model)

    async def job(session: str) -> str:
        history = SQLiteSession(session, "history.db") if setup.history else None
        if setup.stream:
            result = Runner.run_streamed(router, REQUEST, session=history)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(router, REQUEST, session=history)
        if history:
            history.close()
        return str(result.final_output)

    return job
