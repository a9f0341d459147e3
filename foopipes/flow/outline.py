"""A pipeline's `from`, `do` and `to` as short fingerprints, which the letter of a set-aside item keeps.

Each step is one word: its section's initial, or its depth in `else` branches, then a hash of its task's name and a
hash of how it is written. Nothing is substituted first, so no value from the environment has a part in it.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from foopipes.config.definitions import Step

VERSION = "1"
TO = "to"
"""As an address: all the `to` tasks, which is also the end of `do`."""

_SECTIONS = {"f": "from", "d": "do", "t": TO}
_TASK_LENGTH, _CONTENT_LENGTH = 3, 6
# A step that is only tuned is the same step.
_LEFT_OUT = frozenset({"retries", "retryInterval", "timeout", "parallel"})
_COMMENT_LINE = re.compile(r"^[ \t]*#(?!\{).*\n", re.MULTILINE)


class Fingerprint(NamedTuple):
    address: str
    task: str
    content: str

    @property
    def in_to(self) -> bool:
        return to_task(self.address) is not None


def to_task(address: str) -> str | None:
    """The `to` task that the step is, or is in the `else` of."""
    return ".".join(address.split(".")[:2]) if address.startswith("to.") else None


def outline_of(steps: Iterable[Step]) -> str:
    """`steps` are in written order, with their `else` steps."""
    return " ".join([VERSION, *map(_word, steps)])


def fingerprints(outline: str) -> list[Fingerprint]:
    found = []
    section, numbers = "", [0]
    for word in outline.split()[1:]:
        level, hashes = word[: -_TASK_LENGTH - _CONTENT_LENGTH], word[-_TASK_LENGTH - _CONTENT_LENGTH :]
        if _SECTIONS.get(level, section) != section:
            section, numbers = _SECTIONS[level], []
        depth = 0 if level in _SECTIONS else int(level)
        numbers = [*numbers[:depth], numbers[depth] + 1 if depth < len(numbers) else 0]
        found.append(Fingerprint(f"{section}.{'.else.'.join(map(str, numbers))}", hashes[:_TASK_LENGTH], hashes))
    return found


def _word(step: Step) -> str:
    written = {key: value for key, value in step.written.items() if key not in _LEFT_OUT and not key.startswith("x-")}
    level = step.address.count(".else.") or step.address[0]
    return f"{level}{_hash(step.task.fixed.names[0], _TASK_LENGTH)}{_hash(_unformatted(written), _CONTENT_LENGTH)}"


def _unformatted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unformatted(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_unformatted(member) for member in value]
    return " ".join(_COMMENT_LINE.sub("", value).split()) if isinstance(value, str) else value


def _hash(value: Any, length: int) -> str:
    digest = hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=6).digest()
    return base64.urlsafe_b64encode(digest).decode()[:length]
