"""The task `throttle`."""

import asyncio

from foopipes.api import Host, Item, Rate, RunContext, Setup, Task

# Timers fire up to a millisecond late. That must not add up, yet a longer delay must not be made up in a burst.
_TIMER_SLACK = 0.002


class _Pace:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.last = float("-inf")


class _Paces(dict[tuple[str, str], _Pace]):
    """By pipeline and step. The daemon holds them, so that a reload does not let a burst through."""

    def __init__(self, _host: Host) -> None:
        super().__init__()

    async def close(self) -> None:
        self.clear()


class Throttle(Task, names="throttle", default="rate"):
    """Passes items on evenly spaced, across all runs of the pipeline in this process.

    ```yaml
    pipelines:
      - when: [{ queue: messages }]
        do: [{ throttle: 10/s }]
        to: [log]
    ```
    """

    rate: Rate
    """Such as `10/s` or `100/m`."""

    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._step = setup.pipeline, setup.address

    async def run(self, item: Item, run: RunContext) -> Item:
        paces, loop = run.host.shared(_Paces), asyncio.get_running_loop()
        pace = paces.get(self._step) or paces.setdefault(self._step, _Pace())
        async with pace.turn:  # a run that is cancelled while it waits gives its place up
            now, due = loop.time(), pace.last + 1 / self.rate
            if due > now:
                await asyncio.sleep(due - now)
            pace.last = max(due, loop.time() - _TIMER_SLACK) if due > now - _TIMER_SLACK else now
        return item
