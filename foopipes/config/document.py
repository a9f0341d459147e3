"""Reads YAML or JSON into nodes."""

import json
import re
from bisect import bisect_right
from pathlib import Path

import yaml

from foopipes.config.mistakes import Mistake, commented_bindings, explain, mended, stray_sign
from foopipes.config.nodes import Node, Position, Problems, ReportedError, Scalar
from foopipes.config.tree import TOO_DEEP, TOO_LARGE, TreeBuilder
from foopipes.core.json import replace_lone_surrogates
from foopipes.core.limits import MAX_CONFIG_BYTES

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STRING_TAGS = ("!", "tag:yaml.org,2002:str")
_JSON_TOKEN = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]|[^\s,:\[\]{}]+')
_MOST_REREADS = 50


class _Lines:
    def __init__(self, file: str, text: str) -> None:
        self._file = file
        self._starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def position(self, index: int) -> Position:
        line = bisect_right(self._starts, index)
        return Position(self._file, line, index - self._starts[line - 1] + 1)


def shown_name(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def read_document(path: Path, problems: Problems) -> Node | None:
    """None for an empty file. Raises `ReportedError` if nothing can be made of it."""
    file = shown_name(path)
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            problems.fail(Position(file, 1, 1), TOO_LARGE)
        text = content.decode("utf-8-sig")
    except OSError as error:
        problems.fail(Position(file, 1, 1), f"cannot read the file: {error.strerror}")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        problems.fail(Position(file, line, 1), "the file is not in UTF-8; save it with that encoding")
    return parse_document(text, file, problems)


def parse_document(text: str, file: str, problems: Problems) -> Node | None:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    lines = _Lines(file, text)
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return _parse_yaml(text, lines, problems)
    return _parse_json(text, lines, problems)


def _parse_json(text: str, lines: _Lines, problems: Problems) -> Node | None:
    """YAML parsers refuse or misread some valid JSON, such as an emoji written as a surrogate pair."""
    tree = TreeBuilder(problems)
    for token in _JSON_TOKEN.finditer(text):
        written, position = token[0], lines.position(token.start())
        if written in "[{":
            tree.begin(position, mapping=written == "{", flow=True)
        elif written in "]}":
            tree.end()
        elif written[0] == '"':
            value = json.loads(replace_lone_surrogates(written.encode()))
            tree.scalar(Scalar(position, value, plain=False))
        else:
            tree.scalar(Scalar(position, written, plain=True))
    return tree.root


def _parse_yaml(text: str, lines: _Lines, problems: Problems) -> Node | None:
    for _ in range(_MOST_REREADS):
        scalars: list[tuple[int, int]] = []
        found = Problems()
        try:
            root = _compose(text, lines, found, scalars)
            mistakes = commented_bindings(text, scalars, len(text))
        except yaml.YAMLError as error:
            mistakes = _mistakes_behind(error, text, scalars, lines, problems)
        except ReportedError:
            problems.found |= found.found
            raise
        if not mistakes:
            problems.found |= found.found
            return root
        for mistake in mistakes:
            problems.error(lines.position(mistake.start), mistake.message)
        text = mended(text, mistakes)
    raise ReportedError


def _mistakes_behind(
    error: yaml.YAMLError, text: str, scalars: list[tuple[int, int]], lines: _Lines, problems: Problems
) -> list[Mistake]:
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        problems.fail(lines.position(control.start() if control else 0), "the file holds a control character here")
    at, problem, context = error.problem_mark.index, error.problem or "", error.context or ""
    began = error.context_mark.index if error.context_mark else at
    # The parser has not handed over the scalar that it failed in, and a binding there is no comment.
    in_scalar = "scalar" in context
    if mistakes := commented_bindings(text, scalars, began if in_scalar else at):
        return mistakes
    if mistake := explain(text, at, problem, context):
        return [mistake]
    if "nesting depth" in problem:  # the parser looks ahead, and so can reach its own limit first
        problems.fail(lines.position(at), TOO_DEEP)
    if cause := stray_sign(text, at, problem):
        problem = cause
    elif context and (line := lines.position(began).line) != lines.position(at).line:
        problem += f", {context} that starts on line {line}"
    problems.fail(lines.position(min(at, len(text))), f"not valid YAML: {problem}")


def _compose(text: str, lines: _Lines, problems: Problems, scalars: list[tuple[int, int]]) -> Node | None:
    tree = TreeBuilder(problems)
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            tree.end()
            continue
        assert event.start_mark and event.end_mark
        start = event.start_mark.index
        tag = getattr(event, "tag", None)
        if tag and not (tag in _STRING_TAGS and isinstance(event, yaml.ScalarEvent)):
            problems.error(lines.position(start), f"the tag {tag} is not supported; quote a value that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            scalars.append((start, event.end_mark.index))
            plain, block = not event.style and not tag, event.style in ("|", ">")
            if event.value or not plain or tree.is_inside:
                tree.scalar(Scalar(lines.position(start), event.value, plain, block), event.anchor)
        elif isinstance(event, yaml.AliasEvent):
            tree.alias(event.anchor or "", lines.position(start))
        elif isinstance(event, yaml.CollectionStartEvent):
            mapping = isinstance(event, yaml.MappingStartEvent)
            tree.begin(lines.position(start), mapping=mapping, flow=bool(event.flow_style), anchor=event.anchor)
    return tree.root
