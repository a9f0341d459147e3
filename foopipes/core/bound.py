"""Values that depend on the item, compiled at load."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.item import Item
from foopipes.core.keys import KeyAccess, KeyTemplate
from foopipes.core.task import RunContext

T = TypeVar("T", covariant=True)


class StoreRead(Struct, frozen=True):
    """A value that is fetched into `RunContext.fetched` before a binding is evaluated."""

    store: str
    keys: Callable[[Item, RunContext], Iterable[str]]
    template: KeyTemplate
    repeated: bool = False
    """Whether one item can have several keys, as inside `#{each}`."""

    @property
    def access(self) -> KeyAccess:
        return replace(KeyAccess.of(self.store, "", "", self.template, writing=False), repeated=self.repeated)


class Bound(Struct, Generic[T], frozen=True):
    evaluate: Callable[[Item, RunContext], T]
    reads: tuple[StoreRead, ...] = ()
    """In the order to fetch them: a key may read an earlier one."""
    template: KeyTemplate | None = None
    """For text and for a store's key: what is known of it at load."""
    store: str | None = None
    """For the target of `set`: the store that it names."""
