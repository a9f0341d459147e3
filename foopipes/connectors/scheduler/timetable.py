"""When ticks are due. Times are seconds since the epoch."""

import math
from abc import ABC, abstractmethod
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from foopipes.api import ArgumentError, clock, did_you_mean

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Timetable(ABC):
    description: str
    """Stored with the last ticks, to tell when the schedule was edited."""
    longest_step_back: float
    """If the clock goes back by more seconds than this, it was wrong before, so counting starts again from now."""

    @abstractmethod
    def after(self, time: float) -> float:
        """The tick that follows one at `time`."""

    @abstractmethod
    def latest(self, due: float, now: float) -> float:
        """The last of the ticks from `due` until `now`."""

    @abstractmethod
    def begin(self, last: float | None, now: float) -> float | None:
        """Where to count from when this schedule is new, so that nothing is caught up. None fires at once."""

    def resume(self, last: float, now: float) -> float | None:
        """Where to count from at a start, when missed ticks become one."""
        return last


class Interval(Timetable):
    def __init__(self, seconds: float) -> None:
        self._seconds = self.longest_step_back = seconds
        self.description = f"every {seconds} s"

    def after(self, time: float) -> float:
        # Rounded, so that floating-point errors do not add up.
        return round(time + self._seconds, 6)

    def latest(self, due: float, now: float) -> float:
        return round(due + (now - due) // self._seconds * self._seconds, 6)

    def begin(self, last: float | None, now: float) -> float | None:
        return last if last is not None and self.after(last) > now else None

    def resume(self, last: float, now: float) -> float | None:
        # After a long stop the old rhythm means nothing, and could put two ticks right after each other.
        return last if self.after(self.after(last)) > now else None


class Cron(Timetable):
    longest_step_back = 3 * 3600

    def __init__(self, expression: str, timezone: str) -> None:
        from cronsim import CronSim, CronSimError

        try:
            self._zone = ZoneInfo(timezone)
        except (KeyError, ValueError, OSError):
            hint = did_you_mean(timezone, available_timezones())
            raise ArgumentError(f"{timezone!r} is not a time zone such as Europe/Paris{hint}", "timezone") from None
        fields = _NICKNAMES.get(expression.strip().lower(), expression).split()
        try:
            self._seconds = sorted(CronSim(" ".join(fields), datetime.min).seconds)
        except CronSimError as error:
            raise ArgumentError(
                f"{expression!r} is not a cron schedule ({str(error).lower()}): "
                'write minute, hour, day, month and weekday, such as "30 7 * * MON-FRI"',
                "cron",
            ) from None
        # cronsim makes a daily job fire once across a clock change only if it is given five fields.
        self._minutes = " ".join(fields[-5:])
        self.description = f"{' '.join(fields)} in {timezone}"
        if self.after(clock.now()) == math.inf:
            raise ArgumentError(f"the cron schedule {expression!r} never fires", "cron")

    def after(self, time: float) -> float:
        from cronsim import CronSim

        minutes = CronSim(self._minutes, datetime.fromtimestamp(time - 60, self._zone))
        ticks = (minute.timestamp() + second for minute in minutes for second in self._seconds)
        return next((tick for tick in ticks if tick > time), math.inf)

    def latest(self, due: float, now: float) -> float:
        # A binary search, since years of ticks may have been missed.
        end = now
        while (following := self.after(due)) <= now:
            middle = (following + end) / 2
            if (later := self.after(middle)) <= now:
                due = later
            else:
                due, end = following, middle
        return due

    def begin(self, last: float | None, now: float) -> float | None:
        return now
