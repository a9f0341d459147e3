"""`run`, as users' code sees it."""

from typing import Any, NoReturn

from foopipes.binding.python.attributes import SharedState
from foopipes.binding.python.calls import catch_up
from foopipes.binding.python.values import copy_json, to_json
from foopipes.core.errors import Abort
from foopipes.core.item import Item
from foopipes.core.record import Level
from foopipes.core.task import RunContext


def _text(value: Any) -> str | None:
    return None if value is None else to_json(str(value), "the text")


class _Recorded:
    """A text field of the run's record."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, run: "ScriptRun", owner: type) -> Any:
        catch_up()
        return getattr(run._context.record, self._name)

    def __set__(self, run: "ScriptRun", value: Any) -> None:
        catch_up()
        setattr(run._context.record, self._name, _text(value))


class ScriptRun:
    """One call's view of the run. Its slots make a misspelt assignment fail."""

    __slots__ = ("_context", "_item", "_position", "_shared", "_step")

    source_address = _Recorded()
    destination_address = _Recorded()
    content_type = _Recorded()

    def __init__(self, context: RunContext, item: Item, step_position: str) -> None:
        self._context, self._item, self._step = context, item, step_position
        self._shared: SharedState | None = None
        self._position: str | None = None

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"run has no {name!r}; a value that was set at run:{name} is run.attributes[{name!r}]")

    @property
    def attributes(self) -> dict[str, Any]:
        if self._shared is None:
            catch_up(stay=True)
            self._shared = SharedState.of(self._context)
        self._shared.refresh()
        return self._shared.working

    @property
    def cache(self) -> dict[Any, Any]:
        catch_up(stay=True)
        return SharedState.of(self._context).cache

    @property
    def failed_items(self) -> int:
        catch_up()
        return self._context.facts.failed_items

    @property
    def position(self) -> str | None:
        if self._position is not None:
            return self._position or None
        return self._context.record.position or self._item.place or SharedState.of(self._context).position

    @position.setter
    def position(self, value: Any) -> None:
        # A generator may be ahead of the steps after it, so the run learns of this along with the next output.
        self._position = _text(value) or ""

    @property
    def infos(self) -> list[dict[str, Any]]:
        return self._reports("info")

    @property
    def warnings(self) -> list[dict[str, Any]]:
        return self._reports("warning")

    @property
    def failures(self) -> list[dict[str, Any]]:
        return self._reports("failure")

    def add_info(self, code: Any, message: Any) -> None:
        self._report("info", code, message)

    def add_warning(self, code: Any, message: Any) -> None:
        self._report("warning", code, message)

    def add_failure(self, code: Any, message: Any) -> None:
        self._report("failure", code, message)

    def stop(self, reason: Any = "run.stop()") -> NoReturn:
        raise Abort(_text(reason))

    def _reports(self, level: Level) -> list[dict[str, Any]]:
        catch_up()
        return [copy_json(report) for report in self._context.record.reports.get(level, ())]

    def _report(self, level: Level, code: Any, message: Any) -> None:
        catch_up()
        place = self.position
        self._context.report(
            level, _text(code), _text(message) or "", f"{self._step} ({place})" if place else self._step
        )


def own_position(run: ScriptRun) -> str | None:
    """What this call has set `position` to so far, if anything."""
    return run._position


def save_changes(run: ScriptRun, position: str | None, *, among_others: bool = False) -> None:
    """On the loop, when the code has given an output or ended. Raises `TaskError` for attributes that are not JSON.

    `among_others` is for a fan-out, where each output carries its own position: on the record, it would be blamed for
    the failure of an earlier item that is still in `to`.
    """
    if position is not None:
        SharedState.of(run._context).position = position or None
        run._context.record.position = None if among_others else position or None
    if run._shared:
        run._shared.save()


def refresh_attributes(run: ScriptRun) -> None:
    """For code that holds on to `run.attributes` while other steps set them."""
    if run._shared:
        run._shared.refresh()
