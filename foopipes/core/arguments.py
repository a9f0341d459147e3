"""How a task or service declares what it takes. The config layer reads these annotations."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from enum import Enum
from typing import Any, Final, dataclass_transform

from msgspec import Struct
from msgspec.structs import replace

from foopipes.core.secrets import Secrets


@dataclass_transform(kw_only_default=True, eq_default=False)
class Arguments:
    """A group of arguments: each annotated attribute is one, and the docstring under it describes it.

    `max_pages` is written `maxPages` and `not_` is written `not`. An attribute with no default is required. One whose
    name starts with an underscore is the object's own state, and no argument.
    """

    def __init__(self, **values: Any) -> None:
        self.__dict__.update(values)


class Mark(Enum):
    """What `Annotated[...]` can say about an argument."""

    REST = "a mapping that gathers the keys that name no other argument"
    FIXED = "known at load: it may hold no binding"
    CODE = "taken exactly as written, with no ${} and no #{}"
    SECRET = "masked wherever it would be shown"
    NOT_EMPTY = "neither empty nor bound to null"
    KEY = "names what is stored, so a bound 1.50 is spelled 1.5"


class Alias(Struct, frozen=True):
    """Another name for an argument, in `Annotated[...]`."""

    name: str


class Convert(Struct, frozen=True, eq=False):
    """In `Annotated[...]`: turns the written text, or the bound value, into the argument. Raises `ValueError`."""

    function: Callable[[Any], Any]
    schema: Mapping[str, Any]
    """The JSON Schema of what may be written."""


class Check(Struct, frozen=True, eq=False):
    """In `Annotated[...]`: looks at the value as it is written, before its bindings. Raises `ArgumentError`."""

    function: Callable[[Any], None]


class DefaultService(Struct, frozen=True):
    """In `Annotated[...]` on an argument whose type is a service: the one to use when none is named."""

    name: str


class Written(Struct, frozen=True):
    """A scalar's text after `${}` substitution. `inert` holds the substituted ranges, never scanned for `#{`."""

    text: str
    inert: tuple[tuple[int, int], ...] = ()


class Variable(Struct, frozen=True):
    """The NAME of `#{each NAME in PATH}`."""

    name: str
    current: ContextVar[Any]
    """The match whose member is being made."""
    is_constant: bool
    """Whether the members are made at load."""


class Namespaces(Struct, frozen=True):
    """What a binding can name, beside the item and its run."""

    config: Mapping[str, Any]
    env: Mapping[str, str]
    stores: Collection[str]
    secrets: Secrets
    used: set[str] = set()
    """The namespaces that bindings have named since this was last cleared."""
    constants_read: set[str] = set()
    """Likewise, the constants that bindings and code can read."""
    fields_read: set[str] | None = None
    """While a pipeline loads: the names of the fields that it reads."""
    code: list[str] | None = None
    """Likewise, its scripts and conditions, whose fields are found only if they are needed."""
    dotted_fields: tuple[str, ...] = ()
    """Fields that the data is known to have, and that a path would take for several: the topics of a join."""
    in_key: bool = False
    """Whether the bindings make a key or a name, in which equal numbers must be spelled alike."""
    variables: Mapping[str, Variable] = {}
    """Those of the `each` mappings around the bindings."""
    position: str = ""
    """Where the bindings are written, for warnings."""

    def for_key(self) -> "Namespaces":
        return replace(self, in_key=True)

    def reads_fields(self, names: Iterable[str]) -> None:
        if self.fields_read is not None:
            self.fields_read.update(names)

    def reads_constants(self, names: Iterable[str] | None) -> None:
        """None stands for all of them."""
        self.constants_read.update(self.config if names is None else self.config.keys() & names)


class Form(Struct, frozen=True):
    """In `Annotated[...]`: compiles the written text to a constant or a `Bound`. Raises `ArgumentError`.

    On a list argument it takes the place of the list when a scalar is written.
    """

    compile: Callable[[Written, Namespaces], Any]


BOUND: Final[Any] = object()
"""What `Task.prepare` finds in an argument that holds a binding."""
