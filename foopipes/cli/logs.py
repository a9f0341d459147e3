"""Log lines on stderr, as text or JSON, with secrets masked."""

import json
import logging
import re
import sys

from foopipes.core import clock
from foopipes.core.logs import current_run
from foopipes.core.secrets import Secrets

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


class _Formatter(logging.Formatter):
    def __init__(self, secrets: Secrets, as_json: bool) -> None:
        super().__init__()
        self._secrets = secrets
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        run = current_run.get()
        message = self._secrets.including(run.secrets if run else ()).mask(super().format(record))
        time, level = clock.iso(record.created), record.levelname.lower()
        if self._as_json:
            where = {"pipeline": run.pipeline, "runId": run.id} if run else {}
            return json.dumps({"time": time, "level": level, "logger": record.name, "message": message, **where})
        # A message's own text must not pass for another line of the log, or steer the terminal.
        message = _CONTROL.sub(lambda sign: repr(sign[0])[1:-1], message).replace("\n", "\n    ")
        return f"{time} {level:<7} {f'[{run.pipeline}] ' if run else ''}{message}"


class _Stderr(logging.Handler):
    """Looks the stream up each time, since the progress display replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


def start_logging(level: str, log_format: str, secrets: Secrets) -> None:
    """Libraries are held to warnings and above, since at lower levels some would log whole requests."""
    handler = _Stderr()
    handler.setFormatter(_Formatter(secrets, log_format == "json"))
    wanted = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(wanted, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("foopipes").setLevel(wanted)
    logging.captureWarnings(True)
