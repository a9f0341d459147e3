"""Tasks that make new data out of an item."""

from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, cast

from foopipes.api import (
    BOUND,
    EMPTY,
    MISSING,
    ArgumentError,
    Item,
    JsonPath,
    Keep,
    Mark,
    Outputs,
    Period,
    RunContext,
    Setup,
    Target,
    Task,
    TaskError,
    as_text,
    improves,
)

_LIST_ALONE = "a list is built alone, with no path and no other fields"


class Select(Task, names=("select", "map"), default="path"):
    """Outputs each match of a path, or builds a new value.

    With a mapping or a list after its name, it builds just that, whatever the fields are called.

    Any other key is a token. Tokens alone make a new object. With a path, they are set on a copy of each match, and
    are bound against the input, so a child can take its parent's id.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - { select: "lines[*]", order: "#{id}" }
          - select: { sku: "#{sku}", order: "#{order}" }
        to: [log]
    ```
    """

    path: JsonPath | None = None
    """What to output, such as `items[*]`."""
    fields: Mapping[str, Any] | Sequence[Any] = EMPTY
    """What to build. Beside a path or tokens: more tokens, even ones named `path` or `timeout`."""
    tokens: Annotated[Mapping[str, Any], Mark.REST] = EMPTY
    """Any other key is a field of the output."""

    structure_argument = "fields"

    is_light = True

    @property
    def one_output(self) -> bool:
        return self.path is None or (self.path is not BOUND and self.path.singular)

    def prepare(self, setup: Setup) -> None:
        if self.path is None and not self.tokens and not setup.given("fields"):
            raise ArgumentError(f"{setup.name} needs a path, or at least one field to build")
        if isinstance(self.fields, list) and (self.tokens or self.path is not None):
            raise ArgumentError(_LIST_ALONE, "fields")

    def run(self, item: Item, run: RunContext) -> Outputs:
        if isinstance(fields := self.fields, list):
            if self.tokens or self.path is not None:
                raise TaskError(_LIST_ALONE)
            return item.with_data(fields)
        tokens = {**self.tokens, **cast("Mapping[str, Any]", fields)} if fields else self.tokens
        if self.path is None:
            return item.with_data(tokens)
        self.path.check_readable(item)
        if not self.path.singular:
            return _each(self.path.matches(item, run), tokens, item)
        match = self.path.match(item, run)
        return None if match is MISSING else item.with_data(_with_tokens(match, tokens) if tokens else match)


def _each(matches: Iterable[Any], tokens: Mapping[str, Any], item: Item) -> Iterator[Item]:
    return (item.with_data(_with_tokens(match, tokens) if tokens else match) for match in matches)


def _with_tokens(match: Any, tokens: Mapping[str, Any]) -> dict[str, Any]:
    if type(match) is not dict:
        raise TaskError(f"cannot set {next(iter(tokens))!r} on the match {as_text(match)[:60]}, which is not an object")
    return {**match, **tokens}


class Set(Task, names="set", default="key"):
    """Sets a value in the data, the metadata, the run or a store, and passes the item on.

    In `from`, `do` and `to`, a value for a store is saved only when the run has delivered everything, so a cursor never
    moves past data that was not delivered. Its own run sees it at once, unless it is set with `keep`.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - { set: customer.greeting, value: "Hello #{customer.name}" }
          - { set: "state:newest", value: "#{created|date}", keep: max }
        to: [log]
    ```
    """

    key: Target
    """A path in the data, whose parents are made; or `metadata:name`, `run:name` or `store:key`."""
    value: Any
    """Any value."""
    keep: Keep | None = None
    """Writes only a value that is greater (`max`) or less (`min`) than the one that is there."""
    immediately: bool = False
    """Saves to a store now, without waiting for delivery."""
    ttl: Period | None = None
    """A store's value is gone this long after it was last saved."""

    one_output = True

    @property
    def is_light(self) -> bool:
        return self.key is not BOUND and not self.key.is_store

    def prepare(self, setup: Setup) -> None:
        self._waits = setup.delivering
        store = setup.sets_state("key", keep=bool(self.keep))
        if self.ttl is not None:
            if store is None:
                raise ArgumentError("only a store's value can expire, such as state:token", "ttl")
            store.check_expiry()

    def run(self, item: Item, run: RunContext) -> Outputs:
        if self.key.is_store:
            store, key, at_once = self.key.namespace, str(self.key.keys[0]), self.immediately or not self._waits
            waiting = run.set_state(item, store, key, self.value, at_once=at_once, keep=self.keep, ttl=self.ttl)
            return item if waiting is None else _after(waiting, item)
        if self.keep and not improves(self.value, self.key.get(item, run), self.keep):
            return item
        return self.key.put(self.value, item, run)


async def _after(waiting: Awaitable[None], item: Item) -> Item:
    await waiting
    return item


class Text(Task, names="text", default="value"):
    """Outputs a text as UTF-8 bytes, for a request body, a file or a command's input.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do: [{ text: "Order #{id} has arrived." }]
        to: [{ file: "#{id}.txt" }]
    ```
    """

    value: str
    """The text."""

    is_light = True
    one_output = True

    def run(self, item: Item, run: RunContext) -> Outputs:
        return item.with_data(self.value.encode())
