"""One case, from its loaded config to its verdict."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from foopipes.config.definitions import Project
from foopipes.core.errors import FoopipesError
from foopipes.core.record import RunRecord
from foopipes.core.secrets import Secrets
from foopipes.runtime.crashes import CrashJournal
from foopipes.runtime.engine import Engine
from foopipes.testing.runner.events import Player
from foopipes.testing.runner.format import Case, CaseFile
from foopipes.testing.runner.observed import observe
from foopipes.testing.runner.offline import offline
from foopipes.testing.runner.verdict import judge
from foopipes.testing.runner.world import Fault, World
from foopipes.testing.virtual_time import run_virtually

MOST_RUNS = 20_000
_SCRIPT_INTERRUPT_SECONDS = 2


@dataclass(frozen=True)
class Result:
    case: Case
    seconds: float
    failure: str
    """Empty if it passed."""
    log: list[str]


@dataclass(frozen=True)
class Trial:
    file: CaseFile
    case: Case
    project: Project
    hidden: Secrets
    """The secrets that did not come from the test file, and so may be real."""

    def run(self, timeout: float) -> Result:
        """`timeout` is in real seconds."""
        began, start = time.monotonic(), self.file.now if self.case.now is None else self.case.now
        with offline() as refused:
            world = run_virtually(self._run(timeout), start)
        faults = [Fault(self.case.where(), f"code tried to reach {address}") for address in dict.fromkeys(refused)]
        lines = [
            line
            for fault in (*faults, *world.faults)
            for line in (f"{fault.position}: {fault.message}", *(f"  {detail}" for detail in fault.details))
        ]
        log = [self.hidden.mask(line) for line in world.seen["logged"]]
        return Result(self.case, time.monotonic() - began, self.hidden.mask("\n".join(lines)), log)

    async def _run(self, timeout: float) -> World:
        world = World(self.project, self.case, self.file.open)
        with closing(CrashJournal(None)) as journal, _logging_to(world):
            engine = Engine(world, journal, grace=0)
            engine.environment.observers.append(monitor := _CaseMonitor(timeout))
            try:
                await engine.apply(self.project)
                await engine.begin(triggers=False)
                await monitor.supervise(asyncio.create_task(Player(engine, world).play()))
                if not world.faults:  # after a fault, unmet expectations are only its consequences
                    asked = engine.environment.exit_code
                    exit_code = asked.result() if asked.done() else None
                    world.faults += judge(self.case.expect, observe(world, monitor.records, exit_code))
                    world.faults += [Fault(answer.where(), "this answer was never used") for answer in world.unused]
            except FoopipesError as error:
                world.faults.append(Fault(self.case.where(), str(error)))
            await engine.stop()
            await world.data.close()
            await asyncio.sleep(_SCRIPT_INTERRUPT_SECONDS)
        return world


class _CaseMonitor:
    """Keeps the runs' records, and ends a case that would go on for ever."""

    def __init__(self, timeout: float) -> None:
        self.records: list[RunRecord] = []
        self._timeout = timeout
        self._reason = ""

    async def supervise(self, playing: asyncio.Task[None]) -> None:
        self._playing = playing
        late = f"the case did not end within {self._timeout:g} s of real time; see --timeout"
        timer = threading.Timer(self._timeout, playing.get_loop().call_soon_threadsafe, (self._give_up, late))
        timer.start()
        try:
            await asyncio.wait([playing])
        finally:
            timer.cancel()
        if playing.cancelled():
            raise FoopipesError(self._reason)
        playing.result()

    def _give_up(self, reason: str) -> None:
        self._reason = reason
        self._playing.cancel()

    def started(self, record: RunRecord) -> None:
        self.records.append(record)
        if len(self.records) > MOST_RUNS:
            self._give_up(
                f"the case passed the limit of {MOST_RUNS:,} runs, the last in {record.pipeline!r}; if that goes on "
                "for ever on purpose, end the case with a `wait` and `finish: false`"
            )

    def finished(self, record: RunRecord) -> None:
        pass

    def handed_back(self, record: RunRecord, *, queued: bool) -> None:
        pass


class _Lines(logging.Handler):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._lines, self._mask = world.seen["logged"], world.secrets.mask

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(self._mask(self.format(record)))


@contextmanager
def _logging_to(world: World) -> Iterator[None]:
    own, handler = logging.getLogger("foopipes"), _Lines(world)
    level = own.level
    own.setLevel(logging.INFO)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        own.setLevel(level)
