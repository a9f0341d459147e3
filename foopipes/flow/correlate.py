"""Business keys: the key `correlate` of a pipeline, and the task of that name."""

from collections.abc import Sequence
from typing import Annotated, Any

from foopipes.binding import as_text
from foopipes.core.arguments import Mark
from foopipes.core.bound import Bound
from foopipes.core.errors import TaskError
from foopipes.core.item import Item
from foopipes.core.limits import MAX_CORRELATION_KEY
from foopipes.core.lineage import joined
from foopipes.core.numbers import canonical
from foopipes.core.record import Note
from foopipes.core.task import CORRELATION, Outputs, RunContext, Task, as_correlation
from foopipes.flow.run import Run


class Correlate(Task, names="correlate", default="key"):
    """Gives the item a business key, and passes it on. `foopipes trace` then finds all that follows from it.

    It is for the items of a fan-out. For a whole message, a pipeline has the key [`correlate`](tracing.md).

    ```yaml
    pipelines:
      - when: [{ queue: export }]
        do: [{ select: "orders[*]" }, { correlate: "#{id}" }]
        to: [{ publish: order }]
      - when: [{ queue: order }]
        to: [{ log: "order #{metadata:correlation}" }]
    ```
    """

    key: Annotated[Any, Mark.KEY]
    """The key, or a list of them. Null gives none."""

    is_light = True
    one_output = True

    def run(self, item: Item, run: RunContext) -> Outputs:
        assert isinstance(run, Run)
        return with_keys(item, _keys_in(self.key), run)


def evaluate_keys(bindings: Sequence[Bound[Any]], item: Item, run: Run, position: str | None) -> tuple[str, ...]:
    """A key that cannot be read stops nothing. With a `position`, it is a warning if the run then has none."""
    keys, failure = list[str](), None
    for binding in bindings:
        try:
            keys += _keys_in(binding.evaluate(item, run))
        except TaskError as error:
            failure = f"correlate: {error}"
    if failure and position and not (keys or run.record.keys):
        run.report("warning", "NoCorrelation", failure, position)
    return joined(keys)


def with_keys(item: Item, keys: tuple[str, ...], run: Run) -> Item:
    """Gives the item these business keys. Before any fan-out, the whole run gets them."""
    record = run.record
    if not keys:
        return item
    if not item.fanout_path:
        record.keys = joined(keys, record.keys)
        return item
    record.has_keyed_items = True
    run.surroundings.note(Note("item", keys, record.id))
    inherited = run.keys_of(item)
    is_one_of_them = run.message.envelope.gathered or not set(keys).isdisjoint(inherited)
    if is_one_of_them and CORRELATION not in item.system_metadata:  # the run's other keys are its neighbours'
        inherited = ()
    return item.with_system_metadata(CORRELATION, as_correlation(joined(keys, inherited)))


def _keys_in(value: Any) -> tuple[str, ...]:
    values = value if type(value) is list else [value]
    if any(type(each) in (dict, list, bytes) for each in values):
        raise TaskError("a key must be text or a number, or a list of those")
    keys = tuple(filter(None, (as_text(canonical(each)).strip() for each in values if each is not None)))
    if any(len(key) > MAX_CORRELATION_KEY for key in keys):
        raise TaskError(f"a key may have {MAX_CORRELATION_KEY} characters at most")
    return keys
