"""The task `validate`."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urljoin

import msgspec

from foopipes.config.definitions import Chain
from foopipes.core.arguments import Mark
from foopipes.core.errors import ArgumentError, TaskError
from foopipes.core.item import Item
from foopipes.core.task import Outputs, RunContext, Setup, Task
from foopipes.flow.attempt import Rejected
from foopipes.formats import dump_json, parse_json

_MOST_FAULTS = 5
_LONGEST_FAULT = 300

_decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode


class ValidationError(TaskError):
    """The data does not fit the schema."""


class Validate(Task, names="validate", default="schema"):
    """Checks the data against a JSON Schema, with formats such as `date`, and names the fields at fault.

    Nothing is converted first, so the cells of a CSV file are text. A `$ref` may name a file, but not a URL.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        do:
          - validate: { required: [id], properties: { id: { type: integer } } }
            otherwise:
              - { select, order: "#{$}", why: "#{metadata:error.message}" }
              - { file: rejects.jsonl, append: true }
        to: [log]
    ```
    """

    schema: Annotated[str | Mapping[str, Any], Mark.FIXED]
    """A JSON file, such as `order.schema.json`, or the schema itself."""
    otherwise: Chain | None = None
    """Steps that take an item that does not fit, with `metadata:error`. It goes no further. Without them, it fails."""

    is_light = True
    one_output = True

    def prepare(self, setup: Setup) -> None:
        import jsonschema_rs

        self._position = setup.position
        if isinstance(self.schema, str):
            file = (setup.folder / self.schema).absolute()
            schema = _read_schema(file, setup)
        else:
            file, schema = setup.folder.absolute() / "schema.json", _with_decimals(self.schema)
        setup.reads_fields(_field_names(schema))
        # Relative references start from the schema's `$id`, which then stands for its file.
        base = urljoin(file.as_uri(), str(schema.get("$id", "")) if isinstance(schema, dict) else "")

        def retrieve(uri: str) -> Any:
            if uri.startswith(folder := urljoin(base, ".")):
                referred = _read_schema(file.parent / unquote(uri.removeprefix(folder)), setup)
            elif uri.startswith("file:///"):
                referred = _read_schema(Path(unquote(uri.removeprefix("file://"))), setup)
            else:
                raise ArgumentError("a schema is never fetched; save it beside this one, and refer to the file")
            setup.reads_fields(_field_names(referred))
            return referred

        try:
            self._validator = jsonschema_rs.validator_for(
                schema, validate_formats=True, retriever=retrieve, base_uri=file.as_uri()
            )
        except jsonschema_rs.ValidationError as error:
            raise ArgumentError(f"the schema is not valid: {_fault(error)}", "schema") from None

    def run(self, item: Item, run: RunContext) -> Outputs:
        if type(item.data) is bytes:
            raise TaskError("the data is bytes; parse it first, as with `parsejson`")
        errors = self._validator.iter_errors(_with_decimals(item.data))
        if not (faults := [_fault(error) for error in islice(errors, _MOST_FAULTS + 1)]):
            return item
        more = "; and more" if faults[_MOST_FAULTS:] else ""
        error = ValidationError("; ".join(faults[:_MOST_FAULTS]) + more)
        if self.otherwise is None:
            raise error
        return Rejected.because(error, item, run, "validate", self._position)


def _field_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        for keyword in "properties", "required":
            if isinstance(names := schema.get(keyword), dict | list):
                yield from (name for name in names if isinstance(name, str))
    for member in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _field_names(member)


def _read_schema(file: Path, setup: Setup) -> Any:
    setup.watch(file)
    try:
        return _with_decimals(parse_json(file.read_bytes()))
    except OSError as error:
        raise ArgumentError(f"cannot read the schema {file.name}: {error.strerror}", "schema") from None
    except TaskError as error:
        raise ArgumentError(f"the schema {file.name} is {error}", "schema") from None


def _with_decimals(value: Any) -> Any:
    """So that `multipleOf` and `maximum` see every digit."""
    return _decode_exactly(dump_json(value))


def _fault(error: Any) -> str:
    field = "".join(f"[{key}]" if type(key) is int else f".{key}" for key in error.instance_path).removeprefix(".")
    message: str = error.message
    if len(message) > _LONGEST_FAULT:  # it starts with the value, and ends with what is wrong
        message = f"{message[: _LONGEST_FAULT // 3]}…{message[-_LONGEST_FAULT // 2 :]}"
    return f"{field}: {message}" if field else message
