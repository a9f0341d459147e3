"""One call of a user's function for one item: its values become outputs, and its exceptions a failure."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

from foopipes.binding.python.calls import call_function
from foopipes.binding.python.failures import as_failure
from foopipes.binding.python.importing import is_users_file
from foopipes.binding.python.run import ScriptRun, own_position, refresh_attributes, save_changes
from foopipes.binding.python.values import to_data
from foopipes.core.errors import TaskError
from foopipes.core.item import Item
from foopipes.core.task import RunContext

_Taken = tuple[Item | None, str | None]


class CodeCall:
    """Outputs inherit from `item`, which may be replaced during the call. `file` holds the code, if no module does."""

    def __init__(self, item: Item, context: RunContext, step_position: str, file: str | None = None) -> None:
        self.item, self._file = item, file
        self.run = ScriptRun(context, item, step_position)
        self._among_others = bool(item.fanout_path)

    def inline(self, function: Callable[..., Any], *args: Any) -> Item | None:
        """For a plain function that is known not to block."""
        try:
            return self._hand_on(self._take(function(*args)))
        except BaseException as error:
            raise self._failure(error) from None

    async def outputs(self, function: Callable[..., Any], *args: Any) -> Item | AsyncIterator[Item] | None:
        try:
            result = await call_function(function, *args, take=self._take)
            if isinstance(result, AsyncGenerator):
                return self._stream(result)
            self.check_finished()
            return self._hand_on(result)
        except BaseException as error:
            raise self._failure(error) from None

    def check_finished(self) -> None:
        """Once the code has ended: raises `TaskError` if it left something undone."""

    async def _stream(self, values: AsyncGenerator[_Taken, None]) -> AsyncIterator[Item]:
        self._among_others = True
        try:
            async with aclosing(values):
                async for taken in values:
                    if output := self._hand_on(taken):
                        yield output
                        refresh_attributes(self.run)
            self.check_finished()
            self._hand_on(self._take(None))
        except GeneratorExit:
            raise
        except BaseException as error:
            raise self._failure(error) from None

    def _take(self, value: Any) -> _Taken:
        position = own_position(self.run)
        return (None if value is None else self.item.with_data(to_data(value), position)), position

    def _hand_on(self, taken: _Taken) -> Item | None:
        output, position = taken
        save_changes(self.run, position, among_others=self._among_others)
        return output

    def _failure(self, error: BaseException) -> BaseException:
        with suppress(TaskError):  # The `error` section may read what was set before the failure.
            save_changes(self.run, own_position(self.run))
        return as_failure(error, lambda file: file == self._file or is_users_file(file))
