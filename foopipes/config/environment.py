"""`${NAME}` and `${file:path}`, replaced inside scalars at load."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from foopipes.core.arguments import Written
from foopipes.core.errors import ArgumentError
from foopipes.core.secrets import Secrets

_OPENING = re.compile(r"\$\$?\{")
_BRACE = re.compile("[{}]")
_REFERENCE = re.compile(
    r"file:(?P<file>.+?)(?::-(?P<fallback>.*))?|(?P<name>\w+)(?:(?P<how>:?-)(?P<default>.*))?", re.S
)
_DEEPEST = 20


class Environment(Struct):
    variables: Mapping[str, str]
    folder: Path
    secrets: Secrets
    used: list[str] = []
    """Every value that was substituted, so that a reload can tell when one has changed."""

    def __post_init__(self) -> None:
        # A child process inherits every variable, and may print one that the config never names.
        for name, value in self.variables.items():
            self.secrets.add_variable(name, value, named=False)

    def substitute(self, raw: str) -> Written:
        """Raises `ArgumentError`, which names every reference that has no value."""
        if "${" not in raw:
            return Written(raw)
        text, at = "", 0
        inert, faults = [], []
        while opening := _OPENING.search(raw, at):
            text += raw[at : opening.start()]
            if opening[0] == "$${":
                text, at = text + "${", opening.end()
                continue
            at = _closing(raw, opening.start())
            try:
                value = self._value(raw[opening.end() : at - 1])
            except ArgumentError as error:
                faults.append(str(error))
                continue
            self.used.append(value)
            inert.append((len(text), len(text) + len(value)))
            text += value
        if faults:
            raise ArgumentError("; ".join(faults))
        return Written(text + raw[at:], tuple(inert))

    def _value(self, reference: str) -> str:
        match = _REFERENCE.fullmatch(reference)
        if not match:
            raise ArgumentError(
                f"cannot read ${{{reference[:60]}}}: write ${{NAME}}, ${{NAME:-default}} or ${{file:path}}, "
                "or $${ for a literal ${"
            )
        if match["file"]:
            return self._file(self.substitute(match["file"]).text, match["fallback"])
        value = self.variables.get(match["name"])
        if value is None or (not value and match["how"] == ":-"):
            if match["default"] is None:
                raise ArgumentError(f"the environment variable {match['name']} is not set")
            value = self.substitute(match["default"]).text
        self.secrets.add_variable(match["name"], value)
        return value

    def _file(self, name: str, fallback: str | None) -> str:
        file = self.folder / name.replace("\\", "/")
        if "\0" not in name:
            self.secrets.files.add(file)
        try:
            value = file.read_text("utf-8-sig").rstrip("\n")
        except (OSError, ValueError) as error:
            if fallback is None or not isinstance(error, FileNotFoundError):
                raise ArgumentError(f"cannot read the file {name}: {getattr(error, 'strerror', error)}") from None
            value = ""
        self.secrets.add(value)
        return value if value or fallback is None else self.substitute(fallback).text


def _closing(raw: str, start: int) -> int:
    depth = 0
    for brace in _BRACE.finditer(raw, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
        if depth > _DEEPEST:
            break
    raise ArgumentError(f"{raw[start : start + 40]!r} is not closed; write $${{ for a literal ${{")
