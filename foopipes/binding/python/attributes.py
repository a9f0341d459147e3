"""What the code in one run shares: its attributes, its cache and its latest position."""

import marshal
import threading
from contextlib import suppress
from typing import Any

from foopipes.binding.python.values import copy_json, to_json
from foopipes.core.errors import TaskError
from foopipes.core.item import MISSING
from foopipes.core.json import encode_json
from foopipes.core.task import RunContext


class SharedState:
    """Code changes a working copy of the attributes in place. The run's own map only ever gets checked JSON."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self.cache: dict[Any, Any] = {}
        self.position: str | None = None
        self.working: dict[str, Any] = {}
        self._attributes = attributes
        self._copied: dict[str, Any] = {}
        self._lock = threading.Lock()

    @staticmethod
    def of(run: RunContext) -> "SharedState":
        state: SharedState = run.cache.get(SharedState) or run.cache.setdefault(
            SharedState, SharedState(run.attributes)
        )
        return state

    def refresh(self) -> None:
        """Takes in what other steps have set."""
        with self._lock:
            for name, value in list(self._attributes.items()):
                if self._copied.get(name, MISSING) is not value:
                    self.working[name], self._copied[name] = copy_json(value), value

    def save(self) -> None:
        """Hands the changes to the run. A value that is not JSON is undone, and raises `TaskError`."""
        failure = None
        with self._lock:
            for name in self._copied.keys() - self.working.keys():
                del self._copied[name]
                self._attributes.pop(name, None)
            for name, value in list(self.working.items()):
                if not _same(value, self._copied.get(name, MISSING)):
                    try:
                        self._save(name, value)
                    except TaskError as error:
                        failure = error
                        del self.working[name]
                        self._copied.pop(name, None)
        if failure:
            raise failure

    def _save(self, name: Any, value: Any) -> None:
        if type(name) is not str:
            raise TaskError(f"a name in run.attributes must be text, not {name!r:.60}; run.cache takes anything")
        self._attributes[name] = self._copied[name] = to_json({name: value}, "run.attributes")[name]


def _same(value: Any, copied: Any) -> bool:
    """Unlike `==`, it tells 1 from True. Version 2 of `marshal` gives the same bytes whichever objects are shared."""
    try:
        return marshal.dumps(value, 2) == marshal.dumps(copied, 2)
    except ValueError:  # a number that keeps its digits, or what is not JSON
        with suppress(TaskError):
            return copied is not MISSING and encode_json(to_json(value)) == encode_json(copied)
        return False
