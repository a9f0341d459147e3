"""`foopipes eval`."""

from pathlib import Path
from typing import Any, cast

import click
from msgspec.structs import replace

from foopipes.binding.template import check_defaults, compile_value
from foopipes.cli.data import read_body
from foopipes.cli.options import PATH, option
from foopipes.cli.output import printable
from foopipes.cli.partial_config import bare_reader, optional_main_file
from foopipes.config.environment import Environment
from foopipes.config.loader import read_constants
from foopipes.config.nodes import ConfigError
from foopipes.config.sources import read_documents
from foopipes.core import clock
from foopipes.core.arguments import Namespaces
from foopipes.core.bound import Bound
from foopipes.core.errors import Abort, TaskError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.core.record import Level, RunRecord
from foopipes.core.registry import Registry
from foopipes.core.task import RunContext
from foopipes.formats import dump_json, parse_json

_NAME = "eval"


@click.command(_NAME)
@click.argument("binding")
@click.argument("data", default="{}")
@option("--config", type=PATH, help="The config whose constants to read.  [default: the one in this folder, if any]")
def evaluate(binding: str, data: str, config: Path | None) -> None:
    """Print the value of BINDING for DATA (JSON, @file or -), as JSON."""
    environment, namespaces = _surroundings(config, needs_constants="config" in binding)
    written = environment.substitute(binding)
    check_defaults(written, namespaces)
    value = compile_value(written, namespaces)
    item = Item(parse_json(read_body(data)))
    if isinstance(value, Bound):
        try:
            value = _StubRun(item).evaluate(value)
        except Abort as stopped:
            raise TaskError(f"it stops the run: {stopped}") from None
    click.echo(printable(dump_json(value).decode()).encode())


def _surroundings(config: Path | None, *, needs_constants: bool) -> tuple[Environment, Namespaces]:
    """Only the constants and the services' names are read, so the rest of the config may be half written."""
    main, stores = optional_main_file(config), {"state"}
    constants: dict[str, Any] = {}
    reader = bare_reader(main.parent if main else Path(), Registry(), constants)
    if main:
        documents = read_documents(main, reader)
        read_constants(documents, reader, constants)
        stores.update(documents.services)
    if needs_constants and reader.problems.any_error:
        mask = reader.namespaces.secrets.mask
        raise ConfigError(replace(problem, message=mask(problem.message)) for problem in reader.problems.found)
    return reader.environment, replace(reader.namespaces, stores=stores)


class _StubRun:
    """Stands in for a `RunContext`, with only the parts that a binding reads."""

    item_id, metadata, metadata_value = RunContext.item_id, RunContext.metadata, RunContext.metadata_value
    position = RunContext.position
    scope = ()
    arguments = None

    def __init__(self, item: Item) -> None:
        self.message = Message(new_id(), _NAME, item, clock.now())
        self.record = RunRecord(new_id(), _NAME, _NAME, "running")
        self.event = item.json
        self.attributes: dict[str, Any] = {}
        self.cache: dict[Any, Any] = {}
        self.fetched: dict[tuple[str, str], Any] = {}

    def evaluate(self, bound: Bound[Any]) -> Any:
        item, run = self.message.item, cast(RunContext, self)
        for read in bound.reads:
            self.fetched |= {(read.store, key): None for key in read.keys(item, run)}
        if stores := sorted({store for store, _ in self.fetched}):
            click.echo(f"No store is opened, so keys in {' and '.join(stores)} count as never set.", err=True)
        return bound.evaluate(item, run)

    def report(self, level: Level, code: str | None, message: str, position: str) -> None:
        self.record.report(level, code, message, position)
