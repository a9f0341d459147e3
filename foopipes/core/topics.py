"""Topic names and the wildcards that match them."""

from typing import NamedTuple

from foopipes.core.errors import TaskError
from foopipes.core.limits import MAX_TOPIC_BYTES

STARTED = "started"
RUN_STARTED = "pipeline.started"
RUN_COMPLETED = "pipeline.completed"
RUN_FAILED = "pipeline.failed"
SERVICE_DOWN = "service.down"
SERVICE_UP = "service.up"
OWN_TOPICS = frozenset({STARTED, RUN_STARTED, RUN_COMPLETED, RUN_FAILED, SERVICE_DOWN, SERVICE_UP})
"""The daemon's own topics, which no wildcard matches."""


def check_topic(topic: str) -> str:
    if not topic:
        raise TaskError("the topic is empty")
    if len(topic.encode()) > MAX_TOPIC_BYTES:
        raise TaskError(f"the topic {topic[:40]!r}... is longer than the limit of {MAX_TOPIC_BYTES} bytes")
    return topic


def topic_matches(pattern: str, topic: str) -> bool:
    """`*` stands for one dot-separated word and `#` for any number of them, none included."""
    if pattern == topic:
        return True
    if topic in OWN_TOPICS or not ("*" in pattern or "#" in pattern):
        return False
    words = topic.split(".")
    consumed = {0}
    for part in pattern.split("."):
        if part == "#":
            consumed = set(range(min(consumed), len(words) + 1))
        else:
            consumed = {n + 1 for n in consumed if n < len(words) and part in ("*", words[n])}
        if not consumed:
            return False
    return len(words) in consumed


class Wildcards(NamedTuple):
    """A broker's own, where `rest` ends a pattern."""

    separator: str
    one: str
    rest: str
    rest_may_be_empty: bool

    def check(self, topic: str, *, subscribing: bool) -> None:
        words = topic.split(self.separator)
        if not subscribing and {self.one, self.rest} & set(words):
            raise TaskError(f"cannot publish to {topic!r}, which has a wildcard")
        if self.rest in words[:-1]:
            raise TaskError(f"in {topic!r}, {self.rest} must come last")

    def overlap(self, first: str, second: str) -> bool:
        """Whether some topic matches both. Either may be a topic itself."""
        shorter, longer = sorted((first.split(self.separator), second.split(self.separator)), key=len)
        for one, other in zip(shorter, longer, strict=False):
            if self.rest in (one, other):
                return True
            if one != other and self.one not in (one, other):
                return False
        return len(shorter) == len(longer) or (self.rest_may_be_empty and longer[len(shorter)] == self.rest)
