"""Which JSON value is meant by one that is bound for a JSON column: text may be a string, or spell a document."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Final, Literal

from msgspec import Raw, Struct

from foopipes.api import FormatError, SourceRow, Statement, TaskError, parse_json, read_as

JsonText = Literal["parse", "string"]
"""What a step says of all text for JSON columns."""

JSON_NULL: Final = Raw(b"null")
"""As opposed to None, which is SQL's."""


class JsonReading(Struct, frozen=True):
    """What is known of one row's values, or one statement's."""

    source_rows: Sequence[SourceRow] = ()
    json_text: JsonText | None = None

    def value(self, given: Any, name: str, *, is_cast: bool = False) -> Any:
        """`name` is that of its field. With `is_cast`, the statement itself says that a document is meant."""
        if given is None:
            return JSON_NULL if read_as(self.source_rows, None, name) == "json" else None
        if type(given) is not str or self.json_text == "string":
            return given
        how = "text" if self.json_text == "parse" else read_as(self.source_rows, given, name)
        if how == "text":
            return _cell(given, name)
        if how is None and _starts_document(given):
            with suppress(FormatError):
                document = parse_json(given)
                if is_cast:
                    return document
                raise TaskError(
                    f"{name} is the text {given[:80]!r}, which spells JSON: write `jsonText: parse` to store that "
                    "document, or `jsonText: string` to store the text as a JSON string"
                )
        return given

    def parameter(self, statement: Statement, number: int, *, is_cast: bool = False) -> Any:
        given, binding = statement.values[number], statement.bindings[number]
        if binding.gives_json_text and type(given) is str:
            return _spelled(given)
        return self.value(given, binding.field or binding.written, is_cast=is_cast)


def _spelled(text: str) -> Any:
    value = parse_json(text)
    return JSON_NULL if value is None else value


def _starts_document(text: str) -> bool:
    return text.lstrip().startswith(("{", "["))


def _cell(text: str, name: str) -> Any:
    """A cell has no other way to say null than to be empty. Plain words are a string, as `file` writes one."""
    try:
        return _spelled(text) if text else None
    except FormatError as error:
        if not _starts_document(text):
            return text
        raise TaskError(
            f"{name} cannot take {text[:80]!r}: {error}; `jsonText: string` stores text as a JSON string"
        ) from None
