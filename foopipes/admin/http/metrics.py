"""The statistics in Prometheus's text format. Imported on the first scrape."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.core import HistogramMetricFamily, Metric

from foopipes.admin.history.recorder import History
from foopipes.admin.history.totals import DURATION_BOUNDS
from foopipes.admin.insight.stats import QueueDepths
from foopipes.admin.shapes import DaemonStatus, Stats

_PIPELINE = ["pipeline"]
_STEP = ["pipeline", "step", "task"]


@dataclass(frozen=True)
class Scrape:
    status: DaemonStatus
    stats: Stats
    depths: QueueDepths | None
    history: History

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield Gauge("foopipes_ready", "1 if every service can be used.", self.status["ready"])
        yield Gauge("foopipes_config_refused", "1 if the last edit was refused.", bool(self.status["reloadProblems"]))
        down = Gauge("foopipes_service_down", "1 for each HTTP origin that is down.", labels=["service", "origin"])
        for outage in self.status["outages"]:
            down.add_metric([outage["service"], outage["origin"]], 1)
        yield down
        yield from self._runs()
        yield from self._steps()
        if self.depths:
            yield from _waiting(self.depths)
        yield from ProcessCollector(registry=None).collect()

    def _runs(self) -> tuple[Metric, ...]:
        runs = Counter("foopipes_runs", "Finished runs.", labels=["pipeline", "status"])
        durations = HistogramMetricFamily("foopipes_run_duration_seconds", "How long runs took.", labels=_PIPELINE)
        calls = Counter("foopipes_calls", "Finished calls by `pipeline` steps.", labels=["pipeline", "status"])
        running = Gauge("foopipes_running", "Runs under way.", labels=_PIPELINE)
        paused = Gauge("foopipes_paused", "1 if the pipeline is paused.", labels=_PIPELINE)
        retries = Counter("foopipes_retries", "Attempts that were repeated.", labels=_PIPELINE)
        set_aside = Counter("foopipes_failed_items", "Items set aside by continueOnError.", labels=_PIPELINE)
        for row in self.stats["pipelines"]:
            labels, totals = [row["id"]], self.history.ledger(row["id"]).totals
            for status, count in row["runs"].items():
                runs.add_metric([*labels, status], count)
            for status, count in row["calls"].items():
                calls.add_metric([*labels, status], count)
            buckets = zip(map(str, DURATION_BOUNDS), totals.no_longer_than, strict=True)
            durations.add_metric(labels, [*buckets, ("+Inf", totals.runs.total())], totals.seconds)
            running.add_metric(labels, row["running"])
            paused.add_metric(labels, row["paused"])
            retries.add_metric(labels, row["retries"])
            set_aside.add_metric(labels, row["failedItems"])
        return runs, calls, durations, running, paused, retries, set_aside

    def _steps(self) -> tuple[Metric, ...]:
        items = Counter("foopipes_step_items", "Items at a step.", labels=[*_STEP, "count"])
        seconds = Counter("foopipes_step_seconds", "A step's own time.", labels=_STEP)
        for step in (step for row in self.stats["pipelines"] for step in row["steps"]):
            labels = [step["pipeline"], step["address"], step["task"]]
            for count in ("in", "out", "skipped", "failed"):
                items.add_metric([*labels, count], step[count])
            seconds.add_metric(labels, step["seconds"])
        return items, seconds


def _waiting(depths: QueueDepths) -> tuple[Metric, ...]:
    backlog = Gauge("foopipes_backlog", "Messages that are due and not yet settled.", labels=_PIPELINE)
    deferred = Gauge("foopipes_deferred", "Messages that are not yet due.", labels=_PIPELINE)
    groups = Gauge("foopipes_open_groups", "Batches, windows or joins that are open.", labels=_PIPELINE)
    age = Gauge("foopipes_backlog_age_seconds", "The age of the oldest, where known.", labels=_PIPELINE)
    dead = Gauge("foopipes_dead_letters", "Dead letters; the unrouted have no pipeline.", labels=_PIPELINE)
    for pipeline, row in depths.queues.items():
        if not row.get("uncounted"):
            backlog.add_metric([pipeline], row["backlog"])
        deferred.add_metric([pipeline], row["deferred"])
        groups.add_metric([pipeline], row["groups"])
        if row["oldestAge"] is not None or not row["backlog"]:
            age.add_metric([pipeline], row["oldestAge"] or 0)
    for owner in dict.fromkeys([None, *depths.queues, *depths.dead]):
        dead.add_metric([owner or ""], depths.dead.get(owner, 0))
    return backlog, deferred, groups, age, dead
