"""The cases that a report shows, with transcripts: those where variants differ, and those that all fail."""

from dataclasses import dataclass

from retinue.experiments.cases import as_text
from retinue.experiments.findings import Contrast, Findings, Line, Miss, Side, TrialRecord
from retinue.journal import events as ev
from retinue.journal.store import Store

MAX_CONTRASTS = 200
"""In one report, shared among its variants."""
MAX_MISSES = 50
MAX_LINES = 60
MAX_LINE_CHARACTERS = 2000

Means = dict[str, dict[int, float]]
"""By metric, then by case."""


@dataclass(frozen=True, slots=True)
class Change:
    """A case whose scores differ from the baseline's. If any score fell, it is a loss."""

    case: int
    score: str
    """The score that fell most, or else rose most."""
    difference: float
    is_mixed: bool


def changes(before: Means, after: Means, scores: list[str]) -> list[Change]:
    """The losses and then the gains, each with the widest first."""
    found = []
    for case in before[scores[0]].keys() & after[scores[0]].keys():
        gaps = {score: after[score][case] - before[score][case] for score in scores}
        lowest, highest = min(gaps, key=gaps.__getitem__), max(gaps, key=gaps.__getitem__)
        score = lowest if gaps[lowest] < 0 else highest
        if gaps[score]:
            found.append(Change(case, score, gaps[score], is_mixed=gaps[lowest] < 0 < gaps[highest]))
    return sorted(found, key=lambda c: (c.difference > 0, scores.index(c.score), -abs(c.difference), c.case))


async def find_contrasts(
    trials: dict[str, list[TrialRecord]],
    means: dict[str, Means],
    changed: dict[str, list[Change]],
    scores: list[str],
    store: Store,
) -> list[Contrast]:
    """Both transcripts of the changes that a report has room for."""
    baseline = next(iter(trials))

    async def side(variant: str, change: Change, is_ahead: bool) -> Side:
        # Of the case's repeats, the one that shows why it is ahead or behind.
        repeats = (trial for trial in trials[variant] if trial.case == change.case)
        trial = (max if is_ahead else min)(repeats, key=lambda trial: trial.values[change.score] or 0)
        return await _side(trial, means[variant], scores, store)

    return [
        Contrast(
            case=change.case,
            is_gain=change.difference > 0,
            is_mixed=change.is_mixed,
            baseline=await side(baseline, change, change.difference < 0),
            variant=await side(variant, change, change.difference > 0),
        )
        for variant, own in changed.items()
        for change in _shown(own, MAX_CONTRASTS // len(changed))
    ]


async def add_misses(findings: Findings, baseline: Means, store: Store) -> None:
    """Add the cases that every variant fails at least once. Those that must pass come first."""
    failing: dict[str, dict[int, TrialRecord]] = {variant.name: {} for variant in findings.variants}
    for trial in filter(findings.fails, findings.trials):
        failing[trial.variant].setdefault(trial.case, trial)
    first, *others = failing.values()
    cases = sorted(set(first).intersection(*others), key=lambda c: (not findings.cases[c].must_pass, c))
    scores = [metric.name for metric in findings.scores]
    findings.missed = len(cases)
    findings.misses = [
        Miss(case=case, baseline=await _side(first[case], baseline, scores, store))
        for case in cases[:MAX_MISSES]
    ]


async def _side(trial: TrialRecord, means: Means, scores: list[str], store: Store) -> Side:
    return Side(
        variant=trial.variant,
        run_id=trial.run_id,
        scores={score: means[score][trial.case] for score in scores},
        transcript=transcript(await events_of(store, trial)),
        notes=trial.notes,
    )


def _shown(changed: list[Change], room: int) -> list[Change]:
    """Losses take all the room that they need, but for a tenth."""
    losses, gains = [c for c in changed if c.difference < 0], [c for c in changed if c.difference > 0]
    return (losses[: room - min(len(gains), room // 10)] + gains)[:room]


async def events_of(store: Store, trial: TrialRecord) -> list[ev.Event]:
    return [event for run_id in (*trial.earlier_runs, trial.run_id) for event in await store.events(run_id)]


def transcript(events: list[ev.Event]) -> list[Line]:
    handoffs = {event.call for event in events if isinstance(event, ev.CallEnded) and event.handoff}
    lines = [line for event in events if (line := _line(event, handoffs))]
    if sum(isinstance(event, ev.RunStarted) for event in events) == 1:
        del lines[0]  # the case's own input, which stands above both transcripts
    for line in lines:
        if len(line.text) > MAX_LINE_CHARACTERS:
            line.text = line.text[:MAX_LINE_CHARACTERS] + " […]"
    if len(lines) > MAX_LINES:
        gap = Line(kind="gap", agent="", text=f"{len(lines) - MAX_LINES:,} more steps are in the journal")
        lines[MAX_LINES // 2 : -MAX_LINES // 2] = [gap]
    return lines


def _line(event: ev.Event, handoffs: set[str]) -> Line | None:
    match event:
        case ev.RunStarted():
            return Line(kind="said", agent="user", text=as_text(event.input))
        case ev.ModelReplied() if event.message.get("tool_calls") and event.message.get("content"):
            return Line(kind="said", agent=event.agent, text=as_text(event.message["content"]))
        case ev.Answered():
            return Line(kind="said", agent=event.agent, text=event.text)
        case ev.CallStarted() if event.call not in handoffs:
            return Line(kind="call", agent=event.agent, text=f"{event.tool} {as_text(event.arguments)}")
        case ev.CallEnded(outcome="ok") if event.call not in handoffs:
            return Line(kind="result", agent=event.agent, text=as_text(event.content))
        case ev.CallEnded() if event.outcome != "ok":
            return Line(kind="problem", agent=event.agent, text=f"{event.tool}: {as_text(event.content)}")
        case ev.HandedOff():
            return Line(kind="handoff", agent=event.agent, text=event.to)
        case ev.RunStopped(status="failed" | "waiting" | "paused" | "cancelled"):
            return Line(kind="problem", agent=event.agent, text=event.error or f"The run is {event.status}.")
    return None
