"""Finding one order among ten million kept runs."""

import asyncio
import random
import statistics
import time

from bench.measure import row, scratch
from foopipes.admin.history.kept import _BLOCK_ENTRIES, Entry, _block, _names_of, label_of
from foopipes.core.ids import new_id
from foopipes.core.record import RunRecord, StepInfo, Tally

STEPS = tuple(StepInfo("main", f"do.{n}", "select", f"foopipes.yml:{n}:1", str(n)) for n in range(3))
ORDERS_AT_ONCE = 5000


def _record(order):
    record = RunRecord(new_id(), "main", "in", "completed", time.time(), None, new_id(), [Tally(STEPS, [1] * 15)])
    record.finished_at, record.keys = time.time(), (str(order),)
    return Entry(list(map(label_of, _names_of(record))), record)


async def _fill(project, runs):
    """As the daemon writes them, but with no runs behind them. Each order has two."""
    async with project.inside(mode="command") as inside:
        for first in range(0, runs // 2, ORDERS_AT_ONCE):
            entries = [_record(order) for order in [*range(first, first + ORDERS_AT_ONCE)] * 2]
            blocks = [_block(entries[n : n + _BLOCK_ENTRIES]) for n in range(0, len(entries), _BLOCK_ENTRIES)]
            await inside.engine.host.data.kept_runs.add(blocks)


def trace(runs=10_000_000):
    with scratch("pipelines: [{ id: main, when: [{ queue: in }], to: [log] }]") as project:
        asyncio.run(_fill(project, runs))
        daemon, times = project.start("--history-size=10GB"), []
        for order in random.Random(1).sample(range(runs // 2), 20):
            began = time.monotonic()
            assert len(daemon.api("GET", f"traces?key={order}").json["runs"]) == 2
            times.append(time.monotonic() - began)
        began = time.monotonic()
        project.cli("trace", "4711")
        command = time.monotonic() - began
        size = (project.path / ".foopipes/foopipes.db").stat().st_size
    row("kept runs", "MB", "median answer", "slowest", "`foopipes trace`")
    row(*["---"] * 5)
    seconds = (statistics.median(times), max(times), command)
    row(f"{runs:,}", f"{size / 1e6:,.0f}", *(f"{each:.3f} s" for each in seconds))
