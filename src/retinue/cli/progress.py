"""Shows a run in the terminal, live or from the journal."""

import json
from collections.abc import Iterable
from typing import Any

from retinue.cli.terminal import one_line, results, say, say_warning, write
from retinue.config.schema.agent import HANDOFF_PREFIX
from retinue.journal import events as ev
from retinue.journal.step_order import StepTitles
from retinue.run.core.result import Result


def call_in_words(tool: str, arguments: dict[str, Any], length: int | None = 100) -> str:
    shown = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return f"{tool}({one_line(shown, length) if length else shown})"


def wait_in_words(asked: ev.CallWaiting) -> str:
    """Arguments are shown whole, since they are what a person approves."""
    call = call_in_words(asked.tool, asked.arguments, length=None)
    match asked.reason:
        case "question":
            return f"{asked.agent} asks: {asked.arguments['question']}"
        case "unknown_outcome":
            return f"{asked.agent}'s call {call} was interrupted, and may or may not have had its effect."
        case "approval":
            return f"{asked.agent} needs approval for {call}\n{asked.note}".strip()


def output_in_words(output: Any) -> str:
    return output if isinstance(output, str) else json.dumps(output, ensure_ascii=False, indent=2)


class Progress:
    """A run's listener. Only a terminal gets the answer as it is written; a pipe gets just the final one."""

    def __init__(self, *, as_json: bool, earlier: Iterable[ev.Event] = ()) -> None:
        self.streams_text = results().isatty() and not as_json
        self._speakers: set[str] = set()
        self._titles = StepTitles(earlier)
        self._streamed = ""
        self._line_is_open = False

    def __call__(self, event: ev.Event) -> None:
        if isinstance(event, ev.TextStreamed):
            if self._speakers <= {event.turn} and not event.turn.startswith((ev.DELEGATE_TURN, ev.STEP_TURN)):
                write(event.text, end="")
                self._streamed += event.text
                self._line_is_open = True
            return
        if self._line_is_open:
            write("")
            self._line_is_open = False
        match event:
            case ev.TurnBegan(round=int()):
                self._speakers.add(event.turn)
                say(f"[{event.agent}]", "cyan")
            case ev.StepBegan():
                self._titles.add(event)
            case ev.StepFailed() if self._titles.kind(event.step) not in ("group", "for_each"):
                say(f"[{self._titles[event.step]}] failed: {one_line(event.error)}", "yellow")
            case ev.Answered() if event.turn.startswith(ev.STEP_TURN) and not event.truncated:
                say(f"[{self._titles[event.step]}] {one_line(event.text)}", "cyan")
            case ev.ModelAsked():
                self._streamed = ""
            case ev.HandedOff():
                say(f"[{event.agent} -> {event.to}]", "cyan")
            case ev.CallStarted() if not event.tool.startswith(HANDOFF_PREFIX):
                say(f"[{event.agent}] {call_in_words(event.tool, event.arguments)}", "cyan")
            case ev.CallEnded(handoff=None):
                colour = None if event.outcome == "ok" else "yellow"
                say(f"  {event.tool}: {one_line(event.content)}", colour, dim=colour is None)
            case ev.Answered():
                if event.turn in self._speakers and not self._was_streamed(event.text):
                    say(event.text)
                self._speakers.discard(event.turn)
                if event.truncated:
                    say_warning(f"{event.agent}'s answer is truncated: it ended at llm.max_tokens.")
            case ev.MemorySummarised():
                say(f"[{event.agent}] summarised its first {event.covers} turns", dim=True)
            case ev.HistorySummarised():
                say(f"[{event.agent}] summarised the first {event.covers} messages", dim=True)
            case ev.Noted():
                say(f"note: {event.text}", "yellow")

    def print_answer(self, result: Result) -> None:
        output = result.to_dict()["output"]
        if not (isinstance(output, str) and self._was_streamed(output)):
            write(output_in_words(output))

    def _was_streamed(self, text: str) -> bool:
        return self._streamed.strip() == text.strip()
