import pytest

from retinue.config.schema import Database
from retinue.errors import ToolError
from retinue.journal.open import open_store
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.search.index import Match
from retinue.tools.sources.approvals import Approvals
from retinue.tools.sources.registry import Registry
from retinue.tools.sources.track_record import REST_SECONDS, TrackRecords


class Bench:
    def __init__(self, store):
        self.now = 0
        self.ran = 0
        self.records = TrackRecords(store, "team", lambda: self.now)

    async def call(self, name, seconds=0, fails=False, version=""):
        async def run(arguments, context):
            self.ran += 1
            self.now += seconds
            if fails:
                raise ToolError("broken")

        try:
            await self.records.watched(Tool(name, "", {}, run, version=version)).run({}, Context())
        except ToolError as error:
            return str(error)

    async def best(self, count, costs=None, **scores):
        entries = {name: Entry(name, "", {}, cost=(costs or {}).get(name, 0)) for name in scores}
        return await self.records.best(
            [Match(name, score, 1) for name, score in scores.items()], entries, count
        )


@pytest.fixture
async def store():
    store = open_store(Database())
    yield store
    await store.aclose()


async def test_records_settle_near_ties_only(store):
    bench = Bench(store)
    await bench.call("sound")
    await bench.call("slow", seconds=3)
    await bench.call("flaky", fails=True)
    assert await bench.best(3, flaky=0.5, slow=0.5, sound=0.5) == ["sound", "slow", "flaky"]
    assert await bench.best(2, costs={"dear": 0.1}, dear=0.5, free=0.5) == ["free", "dear"]
    assert await bench.best(2, flaky=0.6, sound=0.5) == ["flaky", "sound"]


async def test_a_new_tool_is_not_buried(store):
    bench = Bench(store)
    for name in "abc":
        await bench.call(name)
    assert await bench.best(2, new=0.5, a=0.5, b=0.5, c=0.5) == ["a", "new"]


@pytest.mark.parametrize(("wait", "version"), [(REST_SECONDS, ""), (0, "mended")])
async def test_a_tool_that_keeps_failing_is_off_until_later_or_until_it_changes(store, wait, version):
    bench = Bench(store)
    errors = [await bench.call("flaky", fails=True) for _ in range(7)]
    assert bench.ran == 5
    assert "switched off" in errors[-1]
    assert await bench.best(2, flaky=0.9, other=0.1) == ["other"]
    bench.now += wait
    assert await bench.call("flaky", version=version) is None


async def test_records_of_version_1_are_still_read(store, tmp_path):
    record = {
        "version": "v",
        "calls": 3,
        "success": 0.5,
        "seconds": 1,
        "failures_in_a_row": 2,
        "last_call": 9,
    }
    key = "91c5bf43665b3e513f457c547c67b8ef267402f79af495612ff07045bbceebf7"
    await store.put("tool_records.v1", key, record)
    assert (await TrackRecords(store, "team").of("tool")).failures_in_a_row == 2
    key = "9fd887c725fa45267c934eee13636c11cc9e0274dc0584fa309009b4a494fb24"
    await store.put("tool_approvals.v1", key, {"tool": "tool", "version": "v", "description": ""})
    tool = Tool("tool", "", {}, None, version="v")
    assert await Approvals(store, "team").vetted(tool, Registry(tmp_path), "tool") is tool
