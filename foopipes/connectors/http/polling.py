"""Repeating a request until its answer fits."""

import asyncio

from foopipes.api import (
    ArgumentError,
    Arguments,
    Code,
    CodeError,
    HttpResponse,
    Item,
    Period,
    RunContext,
    Setup,
    TaskError,
    as_text,
    compile_condition,
)
from foopipes.connectors.http.responses import Answer

_SHOWN_CHARACTERS = 300


class Poll(Arguments):
    """When to stop asking."""

    until: Code
    """A Python expression, as in `if`, in which `obj` is the answer."""
    every: Period = 10.0
    """The pause between requests. A longer `Retry-After` wins."""
    for_: Period = 3600.0
    """How long to go on asking before the task fails."""

    def prepare(self, setup: Setup) -> None:
        try:
            self._holds = compile_condition(self.until, setup.config, setup.reads_constants)
        except ArgumentError as error:
            raise ArgumentError(f"until: {error}", "poll") from None

    def holds(self, answer: Item, run: RunContext) -> bool:
        return self._holds(answer, run)


class Poller:
    """The state of `poll` for one item."""

    def __init__(self, poll: Poll, run: RunContext) -> None:
        self._poll = poll
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + poll.for_
        self._requests = 0
        self._is_last = False

    def fits(self, answer: Answer) -> bool:
        try:
            return self._poll.holds(answer.item, self._run)
        except CodeError:
            # "Not yet" is often an empty 202 or an allowed 404, which lacks the fields of the awaited answer.
            if answer.response.status == 200:
                raise
            return False

    async def rest(self, response: HttpResponse, answer: Item) -> None:
        """Waits until the next request is due, or gives up. The last is made just as the time runs out."""
        self._requests += 1
        left = self._deadline - self._loop.time()
        if self._is_last or left <= 0:
            raise self._gave_up(response, answer)
        pause = max(self._poll.every, response.retry_after or 0)
        self._is_last = pause >= left
        await self._run.rest(asyncio.sleep(min(pause, left)))

    def _gave_up(self, response: HttpResponse, answer: Item) -> TaskError:
        poll, request, secrets = self._poll, response.request, self._run.host.secrets
        secrets = secrets.including(self._run.record.secrets)
        has_text = answer.data is not None and type(answer.data) is not bytes
        shown = f": {as_text(secrets.mask_value(answer.data))[:_SHOWN_CHARACTERS]}" if has_text else ""
        failure = TaskError(
            f"poll gave up after {poll.for_:g} s and {self._requests} requests, since `{poll.until.text.strip()}` never"
            f" held. {request.method} {secrets.mask(request.url)} last answered {response.status}{shown}"
        )
        failure.final = True
        return failure
