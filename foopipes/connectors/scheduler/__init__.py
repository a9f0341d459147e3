"""The `scheduler` service."""

from pathlib import Path
from typing import Literal

from foopipes.api import ArgumentError, Outlet, Period, Trigger
from foopipes.connectors.scheduler.ticker import Ticker
from foopipes.connectors.scheduler.timetable import Cron, Interval, Timetable


class Scheduler(Trigger, names="scheduler"):
    """Runs pipelines at an interval or on a cron schedule. The data is `{time}`: when the tick was due, in UTC.

    The last tick is remembered across restarts. Ticks that were missed, while the daemon was down or behind a slow
    run, become one. A failed tick is a dead letter; for an `interval` with no `catchUp`, only until the next tick.
    Among replicas, one ticks and another takes over from it.

    ```yaml
    services:
      mornings: { type: scheduler, cron: "30 7 * * MON-FRI", timezone: Europe/Stockholm }
    pipelines:
      - when: [mornings]
        do: [{ log: "It is #{time}" }]
    ```
    """

    serial = True

    interval: Period | None = None
    """The time from one tick to the next. It fires at start if it never has, or is overdue."""
    cron: str | None = None
    """Minute, hour, day, month and weekday, with an optional second before them; or such as `@daily`."""
    timezone: str | None = None
    """For `cron`: a name such as `America/New_York`. Default: UTC."""
    catch_up: bool = False
    """Run every missed tick, each with its scheduled time."""

    _timetable: Timetable

    def prepare(self, folder: Path) -> None:
        if self.cron is not None and self.interval is not None:
            raise ArgumentError("a scheduler takes `interval` or `cron`, not both", "cron")
        if self.cron is not None:
            self._timetable = Cron(self.cron, self.timezone or "UTC")
        elif self.interval is None:
            raise ArgumentError("a scheduler needs `interval` or `cron`")
        elif self.timezone is not None:
            raise ArgumentError("`timezone` goes with `cron`; an interval is the same in every zone", "timezone")
        else:
            self._timetable = Interval(self.interval)

    @property
    def failed_calls(self) -> Literal["kept", "newest"]:
        """The next poll does all that a failed one would have."""
        return "newest" if self.interval and not self.catch_up else "kept"

    async def serve(self, outlet: Outlet) -> None:
        await Ticker(self.name, self._timetable, outlet, catch_up=self.catch_up).serve()
