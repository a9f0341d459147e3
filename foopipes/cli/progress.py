"""What `run --until-idle` shows while it works, and says at the end."""

import asyncio
import logging
import sys
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from foopipes.core.record import RunRecord
from foopipes.runtime.engine import Engine

log = logging.getLogger(__name__)

_REDRAW_SECONDS = 0.2


class Totals:
    def __init__(self) -> None:
        self.runs: Counter[str] = Counter()
        self.set_aside = 0

    def started(self, record: RunRecord) -> None:
        pass

    def handed_back(self, record: RunRecord, *, queued: bool) -> None:
        pass

    def finished(self, record: RunRecord) -> None:
        self.runs[record.status] += 1
        self.set_aside += record.failed_items

    def __str__(self) -> str:
        runs = self.runs
        more = [(runs["aborted"], "aborted"), (runs["failed"], "failed"), (self.set_aside, "items set aside")]
        return ", ".join([f"{runs['completed']:,} runs completed", *(f"{n:,} {what}" for n, what in more if n)])


@asynccontextmanager
async def showing_progress(engine: Engine, totals: Totals) -> AsyncIterator[None]:
    drawing = asyncio.create_task(_draw(engine, totals)) if sys.stderr.isatty() else None
    try:
        yield
    finally:
        if drawing:
            drawing.cancel()
            await asyncio.wait([drawing])
        log.info("%s", totals)


async def _draw(engine: Engine, totals: Totals) -> None:
    from rich.console import Console

    with Console(stderr=True).status("") as status:
        while True:
            status.update(f"{totals}; {engine.gate.running:,} running")
            await asyncio.sleep(_REDRAW_SECONDS)
