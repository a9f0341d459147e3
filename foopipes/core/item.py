"""What flows through a pipeline."""

from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, Final, Literal

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.errors import TaskError
from foopipes.core.ids import digest, stable_id
from foopipes.core.provenance import Provenance, SourceRow


class Missing(Enum):
    MISSING = "missing"


MISSING: Final = Missing.MISSING
"""No value at all, as opposed to null."""

EMPTY: Final[Mapping[str, Any]] = MappingProxyType({})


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
    """Which output this is of each fan-out on its way."""
    origin: Any = MISSING
    """The data as it left the last fan-out, or a `Digest` of that, or for a list from `collect` a tuple of origins."""
    claims: tuple[Any, ...] = ()
    """The `dedupe` keys that wait for this item to be delivered."""
    provenance: Provenance = ()
    """The rows of files and queries that its data was made from. Publishing leaves it behind."""

    @property
    def json(self) -> Any:
        """What bindings and paths read: the data, or while that is bytes the last JSON data, or `MISSING`."""
        return self.last_json if type(self.data) is bytes else self.data

    def with_data(self, data: Any, place: str | None = None) -> "Item":
        last_json = self.json if type(data) is bytes else MISSING
        return Item(
            data,
            self.metadata,
            self.system_metadata,
            last_json,
            place or self.place,
            self.fanout_path,
            self.origin,
            self.claims,
            self.provenance,
        )

    def with_row(self, row: SourceRow, place: str) -> "Item":
        return Item(
            row.cells,
            self.metadata,
            self.system_metadata,
            MISSING,
            place,
            self.fanout_path,
            self.origin,
            self.claims,
            (row,),
        )

    def as_output(self, number: int, parent: "Item") -> "Item":
        """With the identity of one output of a fan-out."""
        return replace(self, fanout_path=(*parent.fanout_path, number), origin=self.data)

    def with_json(self, value: Any) -> "Item":
        """Replaces what `json` gives, and keeps any bytes."""
        return replace(self, last_json=value) if type(self.data) is bytes else self.with_data(value)

    def with_metadata(self, name: str, value: Any) -> "Item":
        return replace(self, metadata={**self.metadata, name: value})

    def with_system_metadata(self, name: str, value: Any) -> "Item":
        # Bindings read `metadata` first, and the newest value must win.
        metadata = {k: v for k, v in self.metadata.items() if k != name} if name in self.metadata else self.metadata
        return replace(self, metadata=metadata, system_metadata={**self.system_metadata, name: value})


class Digest(str):
    """An origin of which only the hash is kept."""

    __slots__ = ()


def origin_digest(origin: Any) -> Digest | None:
    if origin is MISSING:
        return None
    if type(origin) is Digest:
        return origin
    return Digest(stable_id(*map(origin_digest, origin)) if type(origin) is tuple else digest(origin))


RowFormat = Literal["csv", "jsonl", "lines"]


class RowLayout(Struct, frozen=True, omit_defaults=True):
    """What it takes to read one row apart from its input. The fields after `line` are for CSV."""

    format: RowFormat
    encoding: str = "utf-8"
    source: str | None = None
    line: int = 1
    columns: tuple[str, ...] = ()
    header_line: int = 1
    delimiter: str = ","
    padded: bool = False
    """A space follows each delimiter."""
    widest: int = 0
    """How many values a row may have, once the first row has shown that."""
    quote: str | None = None
    escape: str | None = None


class Malformed(Struct, frozen=True):
    """Yielded in place of a row that cannot be read, so that `continueOnError` can set it aside and read on."""

    item: Item
    """The row as it was found, with its place."""
    error: TaskError
    layout: RowLayout | None = None
    """With it, the row is parsed when it is replayed as text or bytes."""
