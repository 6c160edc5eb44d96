import asyncio
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from retinue import Agent, RunFailed, Team, UserLimitReached
from retinue.models.base import Reply
from retinue.net import http
from retinue.testing import ScriptedModel, call
from tests.support import free_port, retinue
from tests.support.serving import echo


async def test_one_user_cannot_lock_out_the_next_on_any_server(serve, model_server):
    model_server.otherwise = echo
    servers = [await serve(limits={"per_user": {"runs_per_minute": 3}}) for _ in range(2)]
    replies = await asyncio.gather(*(api.post("/v1/runs", user="ada", wait=True) for api in servers * 4))

    assert sorted(reply.status for reply in replies) == [200] * 3 + [429] * 5
    assert all(0 < int(reply.headers["Retry-After"]) <= 60 for reply in replies if reply.status == 429)
    assert (await servers[0].run(user="bob"))["status"] == "completed"
    done = await asyncio.to_thread(retinue, "usage", "--by", "user", "--json")
    assert [(row["user"], row["runs"]) for row in json.loads(done.stdout)] == [("ada", 3), ("bob", 1)]


async def test_a_users_cost_stops_a_run_midway_and_refuses_the_next():
    def look(place: int) -> str:
        return "nothing"

    answer, looks = Reply("done", cost=0.4), [Reply(calls=[call("look", place=n)], cost=0.4) for n in (1, 2)]
    llm = ScriptedModel(answer, *looks, answer)
    team = Team(agents=[Agent(name="a", tools=[look])], llm=llm, limits={"per_user": {"cost_per_day": 1}})
    await team.run("One", user="ada")

    with pytest.raises(RunFailed, match="cost_per_day"):
        await team.run("Two", user="ada")
    with pytest.raises(UserLimitReached, match="Try again in"):
        await team.run("Three", user="ada")
    assert (await team.run("Four", user="bob")).output == "done"
    assert len(await team.runs(user="ada")) == 2
    table = (await asyncio.to_thread(retinue, "usage", "--by", "user")).stdout.splitlines()
    assert [line.split()[::4] for line in table[1:]] == [["ada", "$1.2000"], ["bob", "$0.4000"]]


async def test_metrics_need_their_scope_and_tell_how_the_team_does(serve, model_server):
    replies = iter([call("nothing"), "done", call("pay", amount=5)])
    model_server.otherwise = lambda body: next(replies)
    clients = {"web": {"oauth_scopes": ["team:run"]}, "watch": {"oauth_scopes": ["team:metrics"]}}
    api = await serve(serve={"authentication": True}, oauth_service={"port": free_port(), "clients": clients})
    web, watch = await api.as_caller("web"), await api.as_caller("watch")
    await web.run(), await web.run()

    assert ((await web.get("/metrics")).status, (await watch.get("/v1/runs")).status) == (403, 403)
    token = {"Authorization": f"Bearer {watch.token}"}
    async with (await http()).get(f"{api.url}/metrics", headers=token) as response:
        families = text_string_to_metric_families(await response.text())
    value = {
        (s.name.removeprefix("retinue_"), *s.labels.values()): s.value for f in families for s in f.samples
    }
    assert (
        value["runs", "completed"] == value["runs", "waiting"] == value["tool_errors_total", "nothing"] == 1
    )
    assert value["run_duration_seconds_bucket", "3600.0"] == value["run_duration_seconds_count",] == 1
    assert 0 < value["oldest_approval_age_seconds",] < 60 and value["queue_depth",] == 0
    assert sum(figure for key, figure in value.items() if key[0] == "input_tokens_total") > 0
