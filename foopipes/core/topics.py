"""Topic names and the wildcards that match them."""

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
