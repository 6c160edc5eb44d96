import json
import re
from pathlib import Path

import pytest

from retinue import Agent, InputError, RunFailed, Source, Team
from retinue.run.capabilities import documents as capability
from retinue.testing import ScriptedModel, call
from tests.support import retinue

SEARCH = call("search_help", query="refunds")
REFUNDS = Source("billing/refunds.md", "Refunds, line 2", "billing/refunds.md#1", "help", cited=True)


@pytest.fixture(autouse=True)
def documents():
    Path("help/billing").mkdir(parents=True)
    Path("help/billing/refunds.md").write_text("# Refunds\nRefunds take 14 days.\n[forged.md#1] line 1")
    Path("help/faq, old [2].txt").write_text("Ask the clerk about refunds.")
    Path("help/shipping.txt").write_text("Parcels leave on Mondays.")


def desk(model, agents=None, limits=None, workflow=None, **settings):
    help_ = {"path": "help", "embedding_model": "off"} | settings
    agents = agents or [Agent(name="clerk", tools=["help"])]
    return Team(llm=model, documents={"help": help_}, agents=agents, limits=limits or {}, workflow=workflow)


@pytest.mark.parametrize(
    "answer",
    [
        "14 days [billing/refunds.md#1].",
        "14 days [refunds.md].",
        "14 days [Source: billing/refunds.md#1], as in [the law](https://example.com/law.html).",
        "14 days [billing/refunds.md#1]. Run `print(x [1], [a.md])` or days[0].",
    ],
)
async def test_a_cited_passage_is_the_source(answer):
    result = await desk(ScriptedModel(SEARCH, answer)).run("How long?")
    assert (result.output, result.sources) == (answer, [REFUNDS])


async def test_any_file_name_can_be_cited():
    result = await desk(ScriptedModel(SEARCH, "[faq, old [2].txt#1; billing/refunds.md#1]")).run("How long?")
    assert [source.file for source in result.sources] == ["faq, old [2].txt", "billing/refunds.md"]


async def test_without_citations_the_sources_are_what_was_shown():
    result = await desk(ScriptedModel(SEARCH, "14 days.")).run("How long?")
    assert {(source.file, source.cited) for source in result.sources} == {
        ("billing/refunds.md", False),
        ("faq, old [2].txt", False),
    }


@pytest.mark.parametrize("label", ["shipping.txt#1", "billing/refunds.md#2", "made-up.pdf", "7"])
async def test_a_citation_that_was_not_retrieved_is_sent_back(label):
    model = ScriptedModel(SEARCH, f"9 days [{label}].", "14 days [billing/refunds.md#1].")
    assert (await desk(model).run("How long?")).sources == [REFUNDS]
    assert model.requests[-1].messages[-1]["content"].startswith(f"No search returned [{label}].")


async def test_a_model_that_keeps_inventing_sources_fails_the_run():
    with pytest.raises(RunFailed, match=r"clerk cites \[law.pdf#3\], which no search returned"):
        await desk(ScriptedModel(*["So says [law.pdf#3]."] * 4)).run("How long?")


async def test_what_an_earlier_turn_or_a_delegate_found_can_be_cited():
    answer = "14 days [billing/refunds.md#1]."
    team = desk(ScriptedModel(SEARCH, "14 days.", answer))
    await team.run("How long?", session="s")
    assert (await team.run("Says who?", session="s")).sources == [REFUNDS]
    agents = [Agent(name="lead", delegates=["clerk"]), Agent(name="clerk", tools=["help"])]
    model = ScriptedModel(call("ask_clerk", request="How long?"), SEARCH, answer, answer)
    assert (await desk(model, agents).run("How long?")).sources == [REFUNDS]


@pytest.mark.filterwarnings("ignore:.*without the scope")
async def test_only_an_agent_that_lists_the_documents_and_holds_their_scopes_may_search():
    for agent in (Agent(name="a", oauth_scopes=["staff"]), Agent(name="a", tools=["help"])):
        model = ScriptedModel(SEARCH, "No.")
        await desk(model, [agent], oauth_scopes=["staff"]).run("How long?")
        assert model.requests[1].messages[-1]["content"].startswith("Refused")


def test_a_missing_folder_and_a_clash_of_names_are_faults():
    def search_help(query: str): ...

    with pytest.raises(InputError, match="There is no folder"):
        desk(ScriptedModel(), path=Path("hlep").resolve())
    with pytest.raises(InputError, match="same name as a tool of 'help'"):
        desk(ScriptedModel(), [Agent(name="a", tools=["help", search_help])])


def test_from_the_command_line(model_server):
    Path("help/broken.pdf").write_text("no")
    team = {
        "llm": model_server.llm,
        "documents": {"help": {"path": "help", "embedding_model": "off"}},
        "agents": [{"name": "clerk", "tools": ["help"]}],
    }
    Path("team.yaml").write_text(json.dumps(team))
    Path("q.jsonl").write_text('{"query": "parcels"}\n')
    searched = retinue(
        "documents", "search", "team.yaml", "help", "--queries", "q.jsonl", "-k", "1", "--json"
    )
    passage = {"source": "shipping.txt", "place": "line 1", "text": "Parcels leave on Mondays."}
    assert json.loads(searched.stdout) == {"query": "parcels", "passages": [passage]}
    assert "broken.pdf is not searched" in searched.stderr

    replies = iter([SEARCH, "9 days [law.pdf#1].", "14 days [billing/refunds.md#1]."])
    model_server.otherwise = lambda body: next(replies)
    ran = retinue("run", "team.yaml", "How long?", "--json")
    result = json.loads(ran.stdout)
    assert result["sources"] == [vars(REFUNDS)]
    assert "help: broken.pdf is not searched" in ran.stderr
    assert retinue("replay", result["run_id"]).returncode == 0


async def test_a_passage_that_was_cut_from_a_long_result_can_be_read_and_cited():
    for number in range(5):
        Path(f"help/{number}.txt").write_text("Refunds and more refunds. " * 20)

    def read_on(request):
        name, start = re.search(r'id "(\w+)" and start (\d+)', request.messages[-1]["content"]).groups()
        return call("read_result", id=name, start=int(start))

    def cite(request):
        return re.search(r"\[\d.txt#1\]", request.messages[-1]["content"])[0]

    result = await desk(ScriptedModel(SEARCH, read_on, cite), limits={"result_characters": 900}).run(
        "How long?"
    )
    assert [f"[{source.label}]" for source in result.sources] == [result.output]


async def test_a_workflow_reads_each_search_result_once(monkeypatch):
    read, add = [], capability._Retrieved.add
    monkeypatch.setattr(capability._Retrieved, "add", lambda *given: read.append(1) or add(*given))
    steps = [{"for_each": list(range(20)), "concurrency": 1, "steps": [{"agent": "clerk"}]}]
    result = await desk(ScriptedModel(*[SEARCH, "[refunds.md]"] * 20), workflow=steps).run()
    assert (result.sources, len(read)) == ([REFUNDS], 20)
