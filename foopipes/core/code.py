"""Python as a config writes it."""

from msgspec import Struct


class Code(Struct, frozen=True):
    """As an argument's type: the text exactly as written, with where its first line stands, for tracebacks."""

    text: str
    file: str
    line: int
