"""Tasks that tell people what is going on."""

import logging
from typing import Any, Literal

from foopipes.api import Item, Level, Outputs, RunContext, Secrets, Setup, Task, as_text

log = logging.getLogger("foopipes.pipeline")

_LEVELS = {
    "trace": logging.DEBUG,
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "information": logging.INFO,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
}
_SHOWN_BYTES = 4096


class Log(Task, names="log", default="value"):
    """Writes a line to the daemon's log, and passes the item on.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do: [{ log: "order #{id} has arrived" }]
    ```
    """

    value: str | None = None
    """The data by default."""
    level: Literal["trace", "debug", "info", "information", "warn", "warning", "error", "critical"] = "info"
    """How important the line is."""

    is_light = True
    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._logs_data = not setup.given("value")

    def run(self, item: Item, run: RunContext) -> Outputs:
        if log.isEnabledFor(level := _LEVELS[self.level]):
            secrets = run.host.secrets.including(run.record.secrets)
            log.log(level, "%s", secrets.mask(_shown(item.data, secrets) if self._logs_data else as_text(self.value)))
        return item


def _shown(data: Any, secrets: Secrets) -> str:
    if type(data) is not bytes:
        return as_text(secrets.mask_value(data))
    text = data.decode(errors="replace") if len(data) <= _SHOWN_BYTES else "\0"
    return f"({len(data):,} bytes)" if "\0" in text or "\ufffd" in text else text


class Report(Task, names="report", default="message"):
    """Adds a line to the run's record, with the current position, and passes the item on. It never stops the run.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - { report: "order #{id} has no email", code: NO_EMAIL, level: warning, if: not obj.email }
    ```
    """

    message: str
    """What to say."""
    code: str | None = None
    """A short name to search and count by."""
    level: Level = "info"
    """Which of the record's lists it goes in."""

    is_light = True
    one_output = True

    def prepare(self, setup: Setup) -> None:
        self._position = setup.position

    def run(self, item: Item, run: RunContext) -> Outputs:
        run.report(self.level, self.code, self.message, run.position(self._position, item))
        return item
