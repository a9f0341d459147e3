"""Who is waiting to hear how a message went."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.backend import Backend
from foopipes.core.errors import AwaitError
from foopipes.core.ids import new_id
from foopipes.core.limits import AWAIT_SECONDS
from foopipes.core.message import Message, Reply
from foopipes.core.outages import Outages
from foopipes.core.supervisor import Supervisor
from foopipes.flow.run import Run


class _Expected(Struct):
    outcome: asyncio.Future[None]
    pipelines: set[str]
    run: Run | None
    errors: list[str] = []
    timer: asyncio.TimerHandle | None = None
    heard_waiting: bool = False


def asking_reply(message: Message, backend: Backend, handled_by: tuple[str, ...] = ()) -> Message:
    envelope = replace(message.envelope, reply_to=backend.address, ticket=new_id(), handled_by=handled_by)
    return replace(message, envelope=envelope)


class Replies:
    def __init__(self, outages: Outages, supervisor: Supervisor, on_awaited: Callable[[str], None]) -> None:
        self.awaited: Counter[str] = Counter()
        """By pipeline: how many of its messages this process is waiting for."""
        self._outages = outages
        self._spawn = supervisor.spawn
        self._on_awaited = on_awaited
        self._expected: dict[str, _Expected] = {}

    def expect(
        self,
        message: Message,
        pipelines: Sequence[str],
        written: asyncio.Future[None],
        *,
        urgent: bool = True,
        run: Run | None = None,
    ) -> asyncio.Future[None]:
        """Done when each of the pipelines has settled the message. An `urgent` one keeps them going during a stop."""
        hurried, ticket = pipelines if urgent else (), message.envelope.ticket
        assert ticket
        outcome = asyncio.get_running_loop().create_future()
        self._expected[ticket] = _Expected(outcome, set(pipelines), run)
        outcome.add_done_callback(partial(self._forget, ticket, hurried))
        written.add_done_callback(partial(_pass_failure, outcome))
        self.awaited.update(hurried)
        for pipeline in hurried:
            self._on_awaited(pipeline)
        return outcome

    def limit(self, message: Message, more_seconds: float) -> None:
        """Fails the wait after ten minutes. They stand still during an outage, here or where the message runs."""
        self._look_after(AWAIT_SECONDS + more_seconds, self._expected[message.envelope.ticket or ""], message.topic)

    def _look_after(self, seconds: float, expected: _Expected, topic: str) -> None:
        loop = asyncio.get_running_loop()
        expected.timer = loop.call_later(seconds, self._look, expected, topic, self._outages.seconds)

    def _look(self, expected: _Expected, topic: str, down_before: float) -> None:
        heard, expected.heard_waiting = expected.heard_waiting, False
        if stood_still := AWAIT_SECONDS if heard else round(self._outages.seconds - down_before):
            self._look_after(stood_still, expected, topic)
        else:
            late = f"the subscribers of {topic!r} did not finish within {AWAIT_SECONDS // 60} minutes"
            _fail(expected.outcome, AwaitError(late))

    @contextmanager
    def still_waiting(self, run: Run) -> Iterator[None]:
        """Tells a replica that awaits the run's message, now and then, that it is held up by an outage."""
        telling = self._spawn(self._keep_telling(run)) if run.message.envelope.ticket else None
        try:
            yield
        finally:
            if telling:
                telling.cancel()

    async def _keep_telling(self, run: Run) -> None:
        while True:
            await asyncio.sleep(AWAIT_SECONDS / 4)
            if any(self._outages):
                self._tell_waiting(run)

    def _tell_waiting(self, run: Run) -> None:
        envelope, backend = run.message.envelope, run.shared.job.backend
        if backend and envelope.reply_to and envelope.ticket:
            self._spawn(backend.reply(envelope.reply_to, Reply(envelope.ticket, run.record.pipeline, waiting=True)))

    def awaiting_run(self, ticket: str) -> Run | None:
        return expected.run if (expected := self._expected.get(ticket)) else None

    def unanswered(self, ticket: str) -> Collection[str]:
        return expected.pipelines if (expected := self._expected.get(ticket)) else ()

    def hear(self, reply: Reply) -> None:
        expected = self._expected.get(reply.ticket)
        if expected is None or reply.pipeline not in expected.pipelines:
            return
        if reply.waiting:
            expected.heard_waiting = True
            if expected.run:
                self._tell_waiting(expected.run)
            return
        expected.pipelines.remove(reply.pipeline)
        if reply.error is not None:
            expected.errors.append(f"the awaited pipeline {reply.pipeline!r} failed: {reply.error}")
        if not expected.pipelines and expected.errors:
            _fail(expected.outcome, AwaitError(expected.errors[0]))
        elif not expected.pipelines and not expected.outcome.done():
            expected.outcome.set_result(None)

    def give_up_on_all_but(self, pipelines: Collection[str]) -> None:
        for ticket, expected in list(self._expected.items()):
            for gone in expected.pipelines.difference(pipelines):
                self.hear(Reply(ticket, gone, "it was removed or disabled"))

    def _forget(self, ticket: str, pipelines: Sequence[str], _outcome: asyncio.Future[None]) -> None:
        if timer := self._expected.pop(ticket).timer:
            timer.cancel()
        self.awaited.subtract(pipelines)


def _fail(outcome: asyncio.Future[None], error: BaseException) -> None:
    if not outcome.done():
        outcome.set_exception(error)


def _pass_failure(outcome: asyncio.Future[None], written: asyncio.Future[None]) -> None:
    if error := AwaitError("the message was withdrawn") if written.cancelled() else written.exception():
        _fail(outcome, error)
