"""Compares what came of a case with what it expects."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from foopipes.config.nodes import Position
from foopipes.config.shapes import written_name
from foopipes.testing.runner.expectations import SOME_FIELDS, Expect, Expected, Ran
from foopipes.testing.runner.patterns import Contains, Fields, Url, diff, fits, pair_off, shown
from foopipes.testing.runner.world import Fault

_MOST_SHOWN = 10
# Keys that are left out when entries are listed, since they repeat another key or are long.
_UNSHOWN = ("run", "lines", "query", "headers")


def judge(expect: Expect, found: Mapping[str, Any]) -> Iterator[Fault]:
    for name in expect.stated:
        wanted, where, key = getattr(expect, name), expect.where(name), written_name(name)
        if name == "logged":
            for text in wanted:
                if not any(fits(_part_of(text), line) for line in found[name]):
                    yield Fault(where, "the log has no such line", [*shown(text, "-"), *shown(found[name], "+")])
        elif name in ("status", "exit_code", "outputs"):
            if not fits(wanted, found[name]):
                yield Fault(where, f"`{key}` differs", diff(wanted, found[name]))
        elif name != "in_order":
            yield from _compare(key, where, wanted, found[name], in_order=expect.in_order or name == "answers")
    yield from _unstated_failures(expect, found)


def _compare(
    key: str, where: Position, entries: Sequence[Expected], found: Sequence[Any], *, in_order: bool
) -> Iterator[Fault]:
    wanted = [_pattern(entry) for entry in entries]
    if in_order:
        pairs = {place: place for place, both in enumerate(zip(wanted, found, strict=False)) if fits(*both)}
    else:
        pairs = pair_off(wanted, found)
    extra = [entry for place, entry in enumerate(found) if place not in pairs]
    for number in sorted(set(range(len(wanted))) - set(pairs.values())):
        pattern, position = wanted[number], entries[number].where()
        if not extra:
            yield Fault(position, f"`{key}` expects this, and it did not happen", shown(pattern, "-"))
            continue
        nearest = 0 if in_order else max(range(len(extra)), key=lambda place: _likeness(pattern, extra[place]))
        yield Fault(position, f"this entry of `{key}` differs", diff(pattern, extra.pop(nearest)))
    if extra:
        yield Fault(
            where, f"`{key}` does not list {'this' if len(extra) == 1 else f'these {len(extra)}'}", _listed(extra)
        )


def _pattern(entry: Expected) -> Fields:
    wanted = {written_name(name): _value(name, getattr(entry, name)) for name in entry.stated}
    if isinstance(entry, Ran):
        wanted.setdefault("status", "failed" if entry.states("error") else "completed")
        if wanted["status"] != "failed":
            wanted.setdefault("error", None)  # so that the diff says why the run failed
    return Fields(wanted)


def _value(name: str, value: Any) -> Any:
    match name, value:
        case "error" | "message", _:
            return _part_of(value)
        case "url", str():
            return Url(value)
        case "method", str():
            return value.upper()
        case "headers", _:
            return Fields({header.lower(): text for header, text in value.items()})
        case _ if name in SOME_FIELDS:
            return Fields(value)
        case "infos" | "warnings" | "failures", _:
            return [_pattern(report) for report in value]
    return value


def _part_of(text: Any) -> Any:
    return Contains(text) if isinstance(text, str) and text else text


def _likeness(pattern: Fields, entry: dict[str, Any]) -> int:
    return sum(fits(value, entry.get(name)) for name, value in pattern.wanted.items())


def _unstated_failures(expect: Expect, found: Mapping[str, Any]) -> Iterator[Fault]:
    where, letters = expect.where(), found["dead_letters"]
    if not expect.states("runs") and expect.status != "failed":
        stated = {letter["run"] for letter in letters if letter["reason"] == "failed" and expect.states("dead_letters")}
        if failed := [run for run in found["runs"] if run["status"] == "failed" and run["run"] not in stated]:
            yield Fault(where, "a run failed; if it should, state `status`, `deadLetters` or `runs`", _listed(failed))
    counted = any(run.states("failed_items") for run in expect.runs or ())
    items = [letter for letter in letters if letter["reason"] == "item"]
    if items and not counted and not expect.states("dead_letters"):
        yield Fault(where, "an item failed; if it should, state `deadLetters`", _listed(items))
    refused = [answer for answer in found["answers"] if 400 <= answer.get("status", 0) != 500]
    if refused and not any(answer.states("status") for answer in expect.answers or ()):
        yield Fault(where, "a webhook was refused; if it should be, state its status in `answers`", _listed(refused))
    if found["exit_code"] and not expect.states("exit_code"):
        yield Fault(where, f"the task `exit` gave the code {found['exit_code']}; if it should, state `exitCode`")


def _listed(entries: Sequence[dict[str, Any]]) -> list[str]:
    lines = shown([_summary(entry) for entry in entries[:_MOST_SHOWN]], "+")
    return lines if len(entries) <= _MOST_SHOWN else [*lines, f"  ... and {len(entries) - _MOST_SHOWN} more"]


def _summary(entry: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in entry.items() if name not in _UNSHOWN and (value or name == "data")}
    return {name: value for name, value in kept.items() if name != "data" or "text" not in kept}
