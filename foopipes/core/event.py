"""The data that triggered a message's first run."""

from typing import Any

from foopipes.core.message import Message


def event_of(message: Message) -> Any:
    """An item that was set aside has other data by then, and keeps the event beside it."""
    resume = message.envelope.resume
    return resume.event if resume and resume.steps else message.item.json
