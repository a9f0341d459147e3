"""Runs and steps as OpenTelemetry spans. Imported only if an OTLP endpoint is set."""

import asyncio
import logging
import os
import threading
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from foopipes.core import clock
from foopipes.core.record import RunRecord, masked_record
from foopipes.core.secrets import Secrets
from foopipes.core.waiting import is_set_within

_CLOSING_SECONDS = 3
_QUIET_SECONDS = 60
_QUEUED_SPANS = 16_384


class _TraceIds(RandomIdGenerator):
    """Makes the SDK use the trace id that the run already has."""

    next: int = 0

    def generate_trace_id(self) -> int:
        return self.next


class _RateLimit(logging.Filter):
    """Lets one warning through each minute, since the SDK logs every failed export and every dropped span."""

    quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if clock.now() < self.quiet_until:
            return False
        self.quiet_until = clock.now() + _QUIET_SECONDS
        record.msg, record.args, record.exc_info = f"spans are not delivered: {record.getMessage()}", (), None
        record.levelno, record.levelname = logging.WARNING, "WARNING"
        return True


class Spans:
    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._ids = _TraceIds()
        self._open: dict[int, trace.Span] = {}
        is_named = "OTEL_SERVICE_NAME" in os.environ or "service.name=" in os.getenv("OTEL_RESOURCE_ATTRIBUTES", "")
        resource = Resource.create({} if is_named else {"service.name": "foopipes"})
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        queued = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), queued))
        self._tracer = self._provider.get_tracer("foopipes", version("foopipes"))
        rate_limit = _RateLimit()
        for name in [name for name in logging.root.manager.loggerDict if name.startswith("opentelemetry.")]:
            logging.getLogger(name).addFilter(rate_limit)

    def started(self, record: RunRecord) -> None:
        self._ids.next, context = int(record.trace_id, 16), Context()
        if record.span:
            span_id, flags = (int(part, 16) for part in record.span.split("-"))
            parent = trace.SpanContext(self._ids.next, span_id, True, trace.TraceFlags(flags))
            context = trace.set_span_in_context(trace.NonRecordingSpan(parent), context)
        span = self._tracer.start_span(
            record.pipeline, context, trace.SpanKind.CONSUMER, start_time=_ns(record.started_at)
        )
        if (own := span.get_span_context()).is_valid:
            record.span = f"{own.span_id:016x}-{own.trace_flags & 1:02x}"
        if span.is_recording():
            self._open[id(record)], record.reached = span, {}

    def handed_back(self, record: RunRecord, *, queued: bool) -> None:
        self.finished(record)

    def finished(self, record: RunRecord) -> None:
        if not (span := self._open.pop(id(record), None)):
            return
        reached, record.reached = record.reached or {}, None
        shown, end = masked_record(record, self._secrets), record.finished_at or clock.now()
        context = trace.set_span_in_context(span, Context())
        for row in (row for tally in record.tallies for row in tally.rows()):
            if times := reached.get(f"{row['pipeline']} {row['address']}"):
                attributes = {f"foopipes.step.{name}": value for name, value in row.items()}
                step = self._tracer.start_span(row["task"], context, attributes=attributes, start_time=_ns(times[0]))
                if row["failed"]:
                    step.set_status(trace.StatusCode.ERROR)
                step.end(_ns(min(end, max(times[0] + row["seconds"], times[1] + row["seconds"] / max(1, row["in"])))))
        facts = {
            "messaging.message.id": shown.message_id,
            "foopipes.run.id": shown.id,
            "foopipes.run.status": shown.status,
            "foopipes.trigger": shown.trigger,
            "foopipes.correlation": shown.keys,
            "foopipes.dead_letters": shown.dead_letters,
            "error.type": shown.error and shown.error.type,
        }
        span.set_attributes({name: value for name, value in facts.items() if value})
        if shown.error:
            span.set_status(trace.StatusCode.ERROR, shown.error.message)
        span.end(_ns(end))

    async def close(self) -> None:
        """Flushes on a daemon thread, so that a collector that is down cannot hold up the exit."""
        loop, is_done = asyncio.get_running_loop(), asyncio.Event()

        def shut_down() -> None:
            self._provider.shutdown()
            if not loop.is_closed():
                loop.call_soon_threadsafe(is_done.set)

        threading.Thread(target=shut_down, daemon=True).start()
        await is_set_within(is_done, _CLOSING_SECONDS)


def _ns(seconds: float | None) -> int:
    return round((seconds or 0) * 1e9)
