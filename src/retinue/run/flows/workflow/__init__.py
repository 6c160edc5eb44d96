"""A workflow: fixed steps around agents. The YAML form is a workflow function that reads the steps."""

from functools import partial
from typing import Any

from retinue.config.code import resolve
from retinue.journal.events import Answered, FlowEnded
from retinue.run.core.run import Run
from retinue.run.flows.workflow.interpreter import interpret
from retinue.run.flows.workflow.journaling import StepJournal, as_json
from retinue.run.flows.workflow.steps import Workflow, as_text, whole


async def run_workflow(run: Run) -> Answered:
    declared = run.team.config.workflow
    journal = StepJournal(run, by_name=isinstance(declared, list))
    main = partial(interpret, declared) if isinstance(declared, list) else resolve(declared)

    async def work() -> tuple[Any, Any]:
        returned = await main(Workflow(journal))
        return returned, as_json(whole(returned, "what it returns"))

    returned, value = await journal.run_to_end(work)
    text = as_text(value)
    run.record(FlowEnded(answer=text))
    answer = Answered(agent=run.state.agent, text=text, output=None if isinstance(value, str) else value)
    if run.answers.asked and run.answers.asked.has_made(returned, value):
        answer.checked_by = "type"
    return answer
