"""Reads a test file as a config is read, except that nothing in it is a `${}` or a binding."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from foopipes.config.arguments import ANY, Loaded, Reader
from foopipes.config.convert import converter, takes_text
from foopipes.config.document import read_document, shown_name
from foopipes.config.environment import Environment
from foopipes.config.nodes import Entry, Items, Node, Position, Problems, ReportedError, Scalar, Table, is_null
from foopipes.config.scalars import as_written
from foopipes.config.shapes import Shape, fields_of, written_name
from foopipes.core.arguments import Arguments, Namespaces
from foopipes.core.errors import FoopipesError
from foopipes.core.patterns import Regex
from foopipes.core.secrets import Secrets
from foopipes.core.suggest import did_you_mean
from foopipes.formats import parse_json
from foopipes.testing.runner.expectations import SOME_FIELDS, Expect, Expected
from foopipes.testing.runner.format import Case, CaseFile, Event
from foopipes.testing.runner.part import Part
from foopipes.testing.runner.patterns import Contains, Matches

A = TypeVar("A", bound=Arguments)

_OPERATORS = ("$file", "$bytes", "$base64", "$exactly", "$contains", "$matches")
_ANY_TEXT = ("", "\0", "a", "1 Z\n-")


def read_cases(file: Path, problems: Problems) -> CaseFile | None:
    """None if it cannot be used; `problems` then says why."""
    secrets = Secrets()
    reader = _Reader(problems, Environment({}, file.parent, secrets), Namespaces({}, {}, (), secrets), _no_service)
    with suppress(ReportedError):
        root = read_document(file, problems) or Table(Position(shown_name(file), 1, 1), {})
        if isinstance(root, Items):
            problems.fail(root.position, "a test file is a mapping: put the list under `cases`")
        return reader.group(CaseFile, reader.table(root, "a test file").entries, root.position, "a test file").fixed
    return None


def _no_service(name: str, kind: type) -> NoReturn:
    raise ValueError(name)


class _Reader(Reader, frozen=True):
    expecting: bool = False
    nested: bool = False
    """Inside a JSON value, where bytes cannot stand."""

    def group(
        self,
        declaration: type[A],
        entries: Mapping[str, Entry],
        position: Position,
        what: str,
        others: Iterable[str] = (),
    ) -> Loaded[A]:
        expecting = issubclass(declaration, Expected)
        if expecting:
            self._refuse_empty_keys(declaration, entries)
        loaded = Reader.group(replace(self, expecting=expecting), declaration, entries, position, what, others)
        part = loaded.fixed
        assert isinstance(part, Part)
        part.written_at(position, loaded.given)
        if isinstance(part, Event):
            self._check_event(part)
        elif isinstance(part, Case):
            self._check_case(part)
        elif isinstance(part, CaseFile):
            self._check_file(part)
        return loaded

    def value(self, node: Node, shape: Shape, key: str) -> Any:
        try:
            if isinstance(node, Scalar):
                return _scalar(node, shape)
            if isinstance(node, Table) and len(node.entries) == 1 and (shape.base is Any or _is_text_pattern(shape)):
                [(name, entry)] = node.entries.items()
                if name in _OPERATORS:
                    return self._operator(name, entry.value)
                if name.startswith("$") and (hint := did_you_mean(name, _OPERATORS)):
                    raise ValueError(f"put data with the key {name!r} under $exactly{hint}")
        except (ValueError, FoopipesError, OSError) as error:
            self.problems.fail(node.position, f"{key}: {error}")
        return Reader.value(replace(self, nested=shape.base is Any), node, shape, key)

    def _operator(self, name: str, node: Node) -> Any:
        if name == "$exactly":
            return as_written(node)
        if name in ("$contains", "$matches") and not self.expecting:
            raise ValueError(f"{name} works only under `expect`")
        if name == "$contains" and not isinstance(node, Scalar):
            return _contains(self.value(node, ANY, name))
        if not isinstance(node, Scalar):
            raise ValueError(f"{name} takes text")
        if name == "$contains":
            return _contains(node.raw)
        if name == "$matches":
            expression = Regex(node.raw)
            if all(expression.search(text) for text in _ANY_TEXT):
                raise ValueError("this expression fits any text, so it cannot fail")
            return Matches(expression)
        if name == "$file":
            content = (self.environment.folder / node.raw).read_bytes()
            if node.raw.lower().endswith(".json"):
                return parse_json(content)
        else:
            content = node.raw.encode() if name == "$bytes" else base64.b64decode("".join(node.raw.split()), None, True)
        return content.decode("utf-8-sig") if self.nested else content

    def _refuse_empty_keys(self, declaration: type, entries: Mapping[str, Entry]) -> None:
        """A config ignores an empty key. In an expectation it would look like a check while checking nothing."""
        for field in fields_of(declaration).values():
            if not (entry := entries.get(field.keys[0])) or field.shape.base is Any:
                continue
            if is_null(entry.value) or (field.name in SOME_FIELDS and as_written(entry.value) == {}):
                advice = "write [] to expect none" if field.shape.base is Sequence else "give a value, or leave it out"
                self.problems.error(entry.key.position, f"{field.keys[0]!r} is empty, so it cannot fail: {advice}")

    def _check_event(self, event: Event) -> None:
        kinds = [kind for kind in Event.kinds if event.states(kind)]
        if len(kinds) != 1:
            self.problems.fail(event.where(), f"an entry of `when` takes exactly one of {', '.join(Event.kinds)}")
        for name in event.stated:
            if name not in (event.kind, *Event.kinds[event.kind]):
                takes = ", ".join(map(written_name, Event.kinds[event.kind])) or "nothing else"
                message = f"{written_name(name)!r} does not go with {event.kind!r}, which takes {takes}"
                self.problems.error(event.where(name), message)

    def _check_case(self, case: Case) -> None:
        kinds, expect = {event.kind for event in case.when}, case.expect
        if not kinds - {"wait"}:
            self.problems.error(case.where("when"), "'when' holds no trigger, so nothing would run")
        if not set(expect.stated) - {"in_order"}:
            keys = ", ".join(field.keys[0] for name, field in fields_of(Expect).items() if name != "in_order")
            self.problems.error(expect.where(), f"the case expects nothing, so it cannot fail: state any of {keys}")
        sources = {"answers": "webhook" in kinds, "outputs": "invoke" in kinds, "tasks": bool(case.given.tasks)}
        for name, source in zip(sources, ("a `webhook` event", "an `invoke` event", "`given.tasks`"), strict=True):
            if expect.states(name) and not sources[name]:
                self.problems.error(expect.where(name), f"{name!r} checks nothing in a case without {source}")
        if expect.logged is not None and not (expect.logged and all(expect.logged)):
            self.problems.error(expect.where("logged"), "'logged' names no text, so it cannot fail")

    def _check_file(self, file: CaseFile) -> None:
        if not file.cases:
            self.problems.error(file.where("cases"), "'cases' is empty, so nothing is tested")
        by_name: dict[str, Case] = {}
        for case in file.cases:
            if (first := by_name.setdefault(case.name, case)) is not case:
                self.problems.error(case.where("name"), f"the case on line {first.where().line} has this name too")


def _is_text_pattern(shape: Shape) -> bool:
    return len(shape.members) > 1 and shape.members[0].base is str


def _scalar(node: Scalar, shape: Shape) -> Any:
    single = shape.members[0] if shape.base is Sequence else shape
    textual = takes_text(single) or _is_text_pattern(single)
    return converter(shape, _no_service)(node.raw if textual and not is_null(node) else as_written(node))


def _contains(part: Any) -> Contains:
    if part in ("", [], {}):
        raise ValueError("$contains names nothing, so it cannot fail")
    return Contains(part.decode() if isinstance(part, bytes) else part)
