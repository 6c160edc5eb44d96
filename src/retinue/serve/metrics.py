"""The team's figures for Prometheus. They come from the journal, so they cover every server and worker."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from retinue.journal.store import DURATIONS, RunFilter, Totals
from retinue.run.service import RunService
from retinue.run.statuses import CAN_BE

MAX_LABEL_VALUES = 1000
"""A model can make up any number of tool names, and each would be a series."""


async def metrics_text(service: RunService, team: str) -> bytes:
    where, store = RunFilter("run", team, is_trial=False), service.store
    totals = await asyncio.gather(
        store.usage("status", where),
        store.usage("duration", replace(where, status="completed")),
        store.usage("model", where),
        store.usage("tool", where),
    )
    return generate_latest(_Figures(sum(job.is_queued for job in service.local.jobs.values()), *totals))


@dataclass
class _Figures(Collector):
    queued_here: int
    """Runs that wait for their turn in this process. The journal has them as running."""
    statuses: list[Totals]
    durations: list[Totals]
    models: list[Totals]
    tools: list[Totals]

    def collect(self) -> Iterator[Metric]:
        yield from self._runs()
        yield self._latency()
        for name, figure, meaning in (
            ("input_tokens", "input_tokens", "Tokens that models read."),
            ("output_tokens", "output_tokens", "Tokens that models wrote."),
            ("cost_dollars", "cost", "The cost of model calls with a known price."),
            ("unpriced_model_calls", "unpriced", "Model calls of unknown price."),
        ):
            yield _counter(name, meaning, "model", self.models, figure)
        yield _counter("tool_calls", "Tool calls that ended.", "tool", self.tools, "calls")
        yield _counter(
            "tool_errors", "Calls that failed, or were refused or denied.", "tool", self.tools, "failures"
        )

    def _runs(self) -> Iterator[Metric]:
        counts = Counter({each.key: each.runs for each in self.statuses})
        counts.update(queued=self.queued_here, running=-self.queued_here)
        runs = GaugeMetricFamily("retinue_runs", "Runs in the journal.", labels=["status"])
        for status in CAN_BE:
            runs.add_metric([status], max(0, counts[status]))
        yield runs
        yield GaugeMetricFamily("retinue_queue_depth", "Runs that wait for their turn.", counts["queued"])
        since = next((each.first_stop for each in self.statuses if each.key == "waiting"), None)
        meaning = "How long the run that has waited longest for a person has done so."
        yield GaugeMetricFamily(
            "retinue_oldest_approval_age_seconds", meaning, time.time() - since if since else 0
        )

    def _latency(self) -> Metric:
        counts = Counter({each.key: each.runs for each in self.durations})
        bounds = list(map(str, DURATIONS))
        buckets = zip([*bounds, "+Inf"], accumulate(counts[key] for key in (*bounds, None)), strict=True)
        return HistogramMetricFamily(
            "retinue_run_duration_seconds",
            "The working time of completed runs.",
            list(buckets),
            sum(each.seconds for each in self.durations),
        )


def _counter(name: str, meaning: str, label: str, totals: list[Totals], figure: str) -> Metric:
    family = CounterMetricFamily(f"retinue_{name}", meaning, labels=[label])
    for each in sorted(totals, key=lambda each: -each.calls)[:MAX_LABEL_VALUES]:
        family.add_metric([each.key or ""], getattr(each, figure) or 0)
    return family
