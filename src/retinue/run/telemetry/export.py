"""Connects a team's runs to an OTLP receiver."""

import os
from functools import cache
from importlib.metadata import version

from retinue.config.schema.telemetry import Telemetry
from retinue.errors import needs_extra
from retinue.journal.events import Event, RunStopped
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run

with needs_extra("otel", "`telemetry`"):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace import Tracer

    from retinue.run.telemetry.spans import RunSpans

TRACES_PATH = "/v1/traces"


class Tracing(Capability):
    def __init__(self, team: str, settings: Telemetry) -> None:
        url = settings.endpoint and settings.endpoint.rstrip("/").removesuffix(TRACES_PATH) + TRACES_PATH
        service = os.environ.get("OTEL_SERVICE_NAME") or team
        self._tracer = _tracer(service, url, tuple(settings.headers.items()))
        self._with_content = settings.content

    def watch(self, run: Run) -> None:
        spans, listener = RunSpans(self._tracer, run, with_content=self._with_content), run.listener

        def hear(event: Event) -> None:
            spans.hear(event)
            if isinstance(event, RunStopped):
                run.listener = listener
            if listener:
                listener(event)

        run.streams_text &= listener is not None
        run.listener = hear


@cache
def _tracer(service: str, url: str | None, headers: tuple[tuple[str, str], ...]) -> Tracer:
    """One sending thread for each destination. What it still holds is sent when the process exits."""
    provider = TracerProvider(resource=Resource.create({SERVICE_NAME: service}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url, headers=dict(headers))))
    return provider.get_tracer("retinue", version("retinue"))
