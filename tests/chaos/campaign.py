"""One seed on one kind of queue: load, fault, recovery, and again; then the verdict."""

import contextlib
import logging
import math
import time
from dataclasses import dataclass, field

from tests.chaos import faults
from tests.chaos.checker import Verdict
from tests.chaos.rig import Rig
from tests.support.waiting import wait_until

log = logging.getLogger(__name__)

_RECOVERY_SECONDS = 90
_STANDSTILL_SECONDS = 15
_ON_RABBITMQ_SECONDS = 380  # it can hold a deferred message for six minutes after a restart
_SMALLEST_BURST, _LARGEST_BURST = 100, 1000


@dataclass
class Plan:
    """The seed fixes the faults, their order, their targets and their lengths. It cannot fix the timing of a race."""

    queue: str
    seed: int
    messages: int
    faults: int
    kinds: list | None = None
    """By default all that apply to the queue."""
    plugins: dict = field(default_factory=dict)


@dataclass
class Outcome:
    verdict: Verdict
    recoveries: list
    """For each fault that took effect: its name, and the seconds that recovery took."""


def run(plan, folder):
    with contextlib.ExitStack() as stack:
        rig = Rig(stack, folder.resolve(), plan)
        _recover(rig)
        assert len(rig.processes()) > len(rig.replicas), "the Node.js workers are not seen, so none could be missed"
        recoveries, mishaps = [], []
        try:
            recoveries.extend(_torment(rig, plan))
        except AssertionError as error:
            log.exception("the campaign ends early")
            mishaps.append(f"{error.__notes__[0]}: {error}")
        rig.load.close()
        dead = _drain(rig)
        for replica in rig.replicas:
            replica.close()
            mishaps += replica.surprises
            if replica.logged("Traceback"):
                mishaps.append(f"{replica.data_dir.name} logged a traceback")
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not rig.processes(), 5)
        evidence = rig.evidence(dead)
        evidence.mishaps, evidence.leftovers = mishaps, rig.processes()
        return Outcome(Verdict(evidence), recoveries)


def _torment(rig, plan):
    kinds = [k for k in plan.kinds or faults.BY_QUEUE[plan.queue] if k is not faults.full_disk or rig.disk.is_mount()]
    for done, fault in enumerate(faults.schedule(kinds, plan.faults, rig.random)):
        name = fault.__name__.replace("_", " ")
        with _during(f"the load before {name}"):
            _build_backlog(rig, plan.messages * (done + 1) // plan.faults)
        began = time.monotonic()
        with _during(name):
            fault(rig)
        ended = time.monotonic()
        with _during(f"the recovery from {name}"):
            _recover(rig)
        recovery = time.monotonic() - ended
        log.info(
            "%s for %.1f s, recovered in %.1f s; %d accepted", name, ended - began, recovery, len(rig.load.accepted)
        )
        yield name, recovery


@contextlib.contextmanager
def _during(what):
    try:
        yield
    except AssertionError as error:
        error.add_note(what)
        raise


def _build_backlog(rig, total):
    """Returns when this many have been accepted, and the last of them is seen to be still on its way."""
    while True:
        last = rig.load.burst(min(max(total - len(rig.load.accepted), _SMALLEST_BURST), _LARGEST_BURST))
        if len(rig.load.accepted) >= total and rig.index.lacks("orders", [last]):
            return


def _recover(rig):
    """Until every replica is ready, a new message to each is stored and in the ledger, and the cursor has moved."""
    cursor = rig.feed.cursor
    wait_until(lambda: all(replica.readiness() == 200 for replica in rig.replicas), _RECOVERY_SECONDS)
    probes = [rig.load.single(replica) for replica in rig.replicas]
    wait_until(lambda: not rig.index.lacks("orders", probes), _RECOVERY_SECONDS)
    wait_until(lambda: all(b'{"n":%d,' % n in rig.file("ledger") for n in probes), _RECOVERY_SECONDS)
    wait_until(lambda: rig.feed.cursor > cursor, _RECOVERY_SECONDS)


def _drain(rig):
    """Waits until nothing is missing, or nothing more arrives. Gives the dead letters."""
    fewest, deadline = math.inf, math.inf
    patience = _ON_RABBITMQ_SECONDS if rig.queue == "rabbitmq" else _STANDSTILL_SECONDS
    while True:
        dead = rig.dead_letters()
        rig.count_open_joins()
        verdict = Verdict(rig.evidence(dead))
        # Each place is counted, since a message that reaches one more of them is progress too.
        missing = sum(map(len, verdict.missing.values()))
        missing += len(verdict.wrong_joins) + sum(abs(off) for _, off in verdict.miscounted)
        if missing < fewest:
            fewest, deadline = missing, time.monotonic() + patience
        if not missing or time.monotonic() > deadline:
            if missing:
                rig.keep_evidence()
            return rig.dead_letters()
        time.sleep(1)
