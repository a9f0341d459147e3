"""`strptime` and `strftime`, made to give the same on every host, and not to assume 1900 for a missing year."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial

from foopipes.binding.times.moment import Moment
from foopipes.binding.times.zones import in_zone, zone_in_text
from foopipes.core import clock

_DIRECTIVE = re.compile(r"%(:z|-?.?)", re.DOTALL)
_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "h": "%b"}
_ONLY_FOR_WRITING = {"e": "%d", ":z": "%z", **{f"-{letter}": f"%{letter}" for letter in "dmHIMSj"}}
_STANDARD = frozenset("aAbBcdfGHIjmMpSuUVwWxXyYzZ%")
_OWN: dict[str, Callable[[datetime], str]] = {
    "Y": lambda time: f"{time.year:04}",
    "e": lambda time: f"{time.day:2}",
    "s": lambda time: str(Moment(time).epoch_nanoseconds() // 10**9),
    ":z": lambda time: f"{time:%z}"[:3] + ":" + f"{time:%z}"[3:5],
}
_YEAR, _MONTH, _DAY, _HOUR = frozenset("YyGcx"), frozenset("mbBjUW"), frozenset("d"), frozenset("HIX")
_ZONE_NAME = re.compile(r"[A-Za-z]+(?:/[A-Za-z_-]+)*|[+-][0-9]{2}(?::?[0-9]{2})?")
_LONGEST = 200
_AHEAD_OF_UTC = timedelta(hours=14)
"""The sender's clock may be this far ahead, and what it has just logged is not from last year."""


def _spelled_out(layout: str, equivalents: dict[str, str]) -> str:
    return _DIRECTIVE.sub(lambda directive: equivalents.get(directive[1], directive[0]), layout)


def _directives(layout: str, known: frozenset[str]) -> set[str]:
    if not (found := set(_DIRECTIVE.findall(layout))) - {"%"}:
        raise ValueError(f"bad date layout {layout!r}: it has no directive, as %d.%m.%Y has")
    if unknown := found - known:
        raise ValueError(f"bad date layout {layout!r}: %{min(unknown)} is not a directive")
    return found


def layout_writer(layout: str) -> Callable[[datetime], str]:
    layout = _spelled_out(layout, _SHORTHANDS)
    _directives(layout, _STANDARD.union(_OWN, _ONLY_FOR_WRITING))

    def write(time: datetime, directive: re.Match[str]) -> str:
        if own := _OWN.get(name := directive[1]):
            return own(time)
        return str(int(time.strftime(f"%{name[1]}"))) if name.startswith("-") else time.strftime(directive[0])

    return lambda time: _DIRECTIVE.sub(partial(write, time), layout)


def layout_reader(layout: str) -> Callable[[str, tzinfo], Moment]:
    """The reader takes the zone of a time that names none."""
    layout = _spelled_out(layout, _SHORTHANDS | _ONLY_FOR_WRITING)
    directives = _directives(layout, _STANDARD)
    parse = _parse_with_zone_name if "Z" in directives else datetime.strptime
    lacking = _lacking(directives)
    try:
        sample = datetime(2000, 1, 2, tzinfo=UTC).strftime(lacking + layout)
        datetime.strptime(sample, lacking + layout)
    except (ValueError, re.error) as error:
        raise ValueError(f"bad date layout {layout!r}: {error}") from None
    leeway = _AHEAD_OF_UTC if directives & _HOUR and directives & _MONTH else timedelta()

    def read(text: str, zone: tzinfo) -> Moment:
        return _placed(parse(text, layout), zone)

    def read_latest(text: str, zone: tzinfo) -> Moment:
        latest = datetime.fromtimestamp(clock.now(), UTC) + leeway
        for start in _periods(lacking, latest):
            with suppress(ValueError):
                parsed = parse(start + text, lacking + layout)
                if parsed.replace(tzinfo=parsed.tzinfo or zone) <= latest:
                    break
        else:
            parse(text, layout)  # raises the more exact error, if there is one
            raise ValueError("there is no such date")
        return _placed(parsed, zone)

    return read_latest if lacking else read


def _placed(parsed: datetime, zone: tzinfo) -> Moment:
    return Moment(in_zone(parsed.replace(tzinfo=None), parsed.tzinfo or zone))


def _lacking(directives: set[str]) -> str:
    """The layout of the leading parts of a date that these leave out."""
    if directives & _YEAR:
        return ""
    return "%Y|" if directives & _MONTH else "%Y-%m|" if directives & _DAY else "%Y-%m-%d|"


def _periods(lacking: str, latest: datetime) -> Iterator[str]:
    """The years, months or days that a date may be in, latest first. Leap years can be eight apart."""
    day = latest + timedelta(days=1)
    for _ in range(10):
        yield day.strftime(lacking)
        first = day if "%d" in lacking else day.replace(month=day.month if "%m" in lacking else 1, day=1)
        day = first - timedelta(days=1)


def _parse_with_zone_name(text: str, layout: str) -> datetime:
    """`strptime` knows UTC and the host's own names, and ignores them. So each word is tried as the name."""
    for word in _ZONE_NAME.finditer(text, 0, _LONGEST):
        try:
            parsed = datetime.strptime(f"{text[: word.start()]}UTC{text[word.end() :]}", layout)
        except ValueError:
            continue
        return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone_in_text(word[0]))
    raise ValueError(f"it does not match the layout {layout!r}")
