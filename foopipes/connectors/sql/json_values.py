"""Which JSON value is meant by one that is bound for a JSON column: text may be a string, or spell a document."""

from collections.abc import Container, Sequence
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
    fields: Container[str] = ()
    """Those that it has now."""
    json_text: JsonText | None = None

    def value(self, given: Any, name: str, *, is_cast: bool = False) -> Any:
        """`name` is that of its field. With `is_cast`, the statement itself says that text spells JSON."""
        if given is None:
            return JSON_NULL if read_as(self.source_rows, None, name, self.fields) == "json" else None
        if type(given) is not str or self.json_text == "string" or _is_plain_words(given):
            return given
        how = "text" if self.json_text == "parse" else read_as(self.source_rows, given, name, self.fields)
        if how == "json":
            return given
        if how is None and not is_cast:
            raise TaskError(
                f"{name} is the text {given[:80]!r}, which a JSON column can take in two ways: write `jsonText: parse` "
                "if such text spells JSON, as a CSV cell does, or `jsonText: string` if it is a JSON string"
            )
        try:
            return _spelled(given) if given else None  # a cell has no other way to say null
        except FormatError as error:
            raise TaskError(
                f"{name} cannot take {given[:80]!r}: {error}; if it is meant as plain text, write `jsonText: string`"
            ) from None

    def parameter(self, statement: Statement, number: int, *, is_cast: bool = False) -> Any:
        given, binding = statement.values[number], statement.bindings[number]
        if binding.gives_json_text and type(given) is str:
            return _spelled(given)
        return self.value(given, binding.field or binding.written, is_cast=is_cast)


def _spelled(text: str) -> Any:
    value = parse_json(text)
    return JSON_NULL if value is None else value


def _is_plain_words(text: str) -> bool:
    """They are a string whatever their source, which is also how `file` writes one in a cell."""
    if not text or text.lstrip().startswith(("{", "[")):
        return False
    try:
        parse_json(text)
    except FormatError:
        return True
    return False
