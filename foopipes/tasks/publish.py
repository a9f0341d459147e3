"""The task `publish`."""

from collections.abc import Mapping
from typing import Annotated, Any

from foopipes.api import (
    KEY_HEADER,
    DefaultService,
    Duration,
    Item,
    Mark,
    Name,
    Outputs,
    QueueService,
    RunContext,
    Setup,
    Task,
)


class Publish(Task, names=("publish", "enqueue", "queue"), default="topic"):
    """Publishes the data, with the metadata that was `set`, and passes the item on once that is durable.

    Every subscribed pipeline gets its own copy. On a queue, one that nothing subscribes to is kept as a dead letter.

    ```yaml
    pipelines:
      - when: [{ queue: orders }]
        to: [{ publish: reminders, defer: 2d }]
      - when: [{ queue: reminders }]
        to: [log]
    ```
    """

    topic: Name
    """The topic."""
    service: Annotated[QueueService, DefaultService("queue")]
    """The queue to publish on."""
    defer: Duration | None = None
    """Delivers the message only after this long. The wait survives restarts."""
    headers: Mapping[str, Any] | None = None
    """A subscriber finds them in `metadata:headers`."""
    key: Annotated[str | None, Mark.KEY] = None
    """A subscriber finds it in `metadata:key`. Kafka keeps the messages of one key in order."""
    await_: bool = False
    """Goes on only when every subscriber has finished, and fails if one of them fails."""

    own_arguments = frozenset({"await_"})

    one_output = True

    @property
    def is_light(self) -> bool:
        return self.await_ is False

    def prepare(self, setup: Setup) -> None:
        self._step = setup.address
        setup.publishes(self.topic, self.service, awaited=self.await_)

    def run(self, item: Item, run: RunContext) -> Outputs:
        return run.publish(
            self.topic,
            item,
            step=self._step,
            service=self.service,
            defer=self.defer or 0,
            headers=self.headers if self.key is None else {**(self.headers or {}), KEY_HEADER: self.key},
            wait=self.await_,
        )
