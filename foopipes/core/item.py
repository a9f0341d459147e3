"""What flows through a pipeline."""

from collections.abc import Callable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.errors import TaskError


class Missing(Enum):
    MISSING = "missing"


MISSING: Final = Missing.MISSING
"""No value at all, as opposed to null."""

EMPTY: Final[Mapping[str, Any]] = MappingProxyType({})


class Claim:
    """Follows an item and all that comes of it, and says once whether everything was delivered.

    Its maker holds it first. The engine holds it too wherever such an item waits: in `to`, `collect` or `parallel`.
    """

    __slots__ = ("_delivered", "_holds", "_settle")

    def __init__(self, settle: Callable[[bool], None]) -> None:
        self._settle = settle
        self._holds = 1
        self._delivered = True

    def hold(self) -> None:
        self._holds += 1

    def spoil(self) -> None:
        self._delivered = False

    def release(self, delivered: bool) -> None:
        self._delivered &= delivered
        self._holds -= 1
        if not self._holds:
            self._settle(self._delivered)


class Item(Struct, frozen=True):
    """Data and its metadata. Neither is ever changed in place, so items share them freely."""

    data: Any
    """A JSON value, or bytes. Bytes never stand inside a JSON value."""
    metadata: Mapping[str, Any] = EMPTY
    """What was `set`. It travels with a published message."""
    system_metadata: Mapping[str, Any] = EMPTY
    """The metadata that Foopipes adds (`response`, `error`, `route`, `headers`). Publishing leaves it behind."""
    last_json: Any = MISSING
    """While `data` is bytes: the last JSON data, which bindings go on reading."""
    place: str | None = None
    """Where in the input this came from, such as `orders.csv, line 7`."""
    fanout_path: tuple[int, ...] = ()
    """Which output this is of each fan-out on its way. The engine keeps it; `itemId` is made from it."""
    claims: tuple[Claim, ...] = ()

    @property
    def json(self) -> Any:
        """What bindings and paths read: the data, or while that is bytes the last JSON data, or `MISSING`."""
        return self.last_json if type(self.data) is bytes else self.data

    def with_data(self, data: Any, place: str | None = None) -> "Item":
        last_json = self.json if type(data) is bytes else MISSING
        return Item(
            data, self.metadata, self.system_metadata, last_json, place or self.place, self.fanout_path, self.claims
        )

    def with_json(self, value: Any) -> "Item":
        """Replaces what `json` gives, and keeps any bytes."""
        return replace(self, last_json=value) if type(self.data) is bytes else self.with_data(value)

    def with_metadata(self, name: str, value: Any) -> "Item":
        return replace(self, metadata={**self.metadata, name: value})

    def with_system_metadata(self, name: str, value: Any) -> "Item":
        # Bindings read `metadata` first, and the newest value must win.
        metadata = {k: v for k, v in self.metadata.items() if k != name} if name in self.metadata else self.metadata
        return replace(self, metadata=metadata, system_metadata={**self.system_metadata, name: value})

    def with_claim(self, claim: Claim) -> "Item":
        return replace(self, claims=(*self.claims, claim))


class Malformed(Struct, frozen=True):
    """Yielded in place of a row that cannot be read, so that `continueOnError` can set it aside and read on."""

    item: Item
    """The row as it was found, with its place."""
    error: TaskError
