"""Lets a streamed answer through as it comes, and holds back what may be reasoning or a call."""

import re
from collections.abc import Callable, Collection

from retinue.models.textcalls import BRACKET_MARKER, CALL_MARKERS, REASONING_TAGS, may_become_calls

MAX_UNDECIDED = 10_000

_BARE_CALL = re.compile(r"(?:```\w*\s*)?(?:\{|\[\s*\{|(?<=\s)[<\[])")
_NOT_YET_KNOWN = re.compile(r"`{1,2}|(?:```\w{0,12}\s{0,12})?(?:\[\s{0,12})?")


class VisibleText:
    def __init__(
        self,
        show: Callable[[str], None],
        *,
        calls: bool,
        brackets: bool = False,
        in_reasoning: bool = False,
        json_unless_calling: Collection[str] = (),
    ) -> None:
        """`in_reasoning` is for a chat template that opens the reasoning block itself.

        Where the answer is JSON, it looks like a call at first. It is let through once it is
        plainly no call of the tools in `json_unless_calling`.
        """
        self._tools = json_unless_calling
        self._show = show
        self._calls = calls
        self._markers = (
            "</think>",
            *(CALL_MARKERS if calls else ()),
            *([BRACKET_MARKER] if brackets else ()),
        )
        self._awaited = "</think>" if in_reasoning else ""
        self._pending = ""
        self._shown: list[str] = []
        self._holding = False

    def feed(self, piece: str) -> None:
        if self._holding:
            return
        self._pending += piece
        if self._shown or self._answer_has_begun():
            self._release()

    def reasoning_is_apart(self) -> None:
        """The server sends reasoning in a field of its own, so the text will not close any."""
        self._awaited = ""

    def finish(self, answer: str) -> None:
        """Show what was held back and turned out to be part of the answer."""
        shown, answer = "".join(self._shown), answer.lstrip()
        if answer.startswith(shown):
            rest = answer[len(shown) :]
        else:
            rest = "" if shown.startswith(answer) else f"\n{answer}"
        if rest:
            self._show(rest)

    def abandon(self) -> None:
        """End the line of a reply that broke off, so that the next attempt starts its own."""
        if self._shown:
            self._show("\n")

    def _answer_has_begun(self) -> bool:
        while True:
            if self._awaited:
                _, closed, after = self._pending.partition(self._awaited)
                if not closed:
                    self._pending = self._pending[-len(self._awaited) :]
                    return False
                self._pending, self._awaited = after, ""
            text = self._pending = self._pending.lstrip()
            self._awaited = next((end for tag, end in REASONING_TAGS.items() if text.startswith(tag)), "")
            if not self._awaited:
                break
        if any(tag.startswith(text) for tag in REASONING_TAGS):
            return False
        looks_like_a_call = self._calls and bool(_BARE_CALL.match(text))
        if looks_like_a_call and self._tools and len(text) < MAX_UNDECIDED:
            return not may_become_calls(text, self._tools)
        self._holding = looks_like_a_call
        return not self._holding and not (self._calls and _NOT_YET_KNOWN.fullmatch(text))

    def _release(self) -> None:
        text, safe = self._pending, len(self._pending)
        for opening in re.finditer(r"[<\[]", text):
            ahead = text[opening.start() : opening.start() + 20]
            self._holding = ahead.startswith(self._markers)
            if self._holding or any(marker.startswith(ahead) for marker in self._markers):
                safe = opening.start()
                break
        self._pending = text[safe:]
        if safe:
            self._shown.append(text[:safe])
            self._show(text[:safe])
