"""The task `publish`."""

from collections.abc import Mapping
from typing import Annotated, Any

from foopipes.api import DefaultService, Duration, Item, Name, Outputs, QueueService, RunContext, Setup, Task


class Publish(Task, names=("publish", "enqueue", "queue"), default="topic"):
    """Publishes the data, with the metadata that was `set`, and passes the item on once that is durable.

    Every subscribed pipeline gets its own copy. A message that nothing subscribes to is kept as a dead letter.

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
    """AMQP headers. A subscriber finds them in `metadata:headers`."""
    await_: bool = False
    """Goes on only when every subscriber has finished, and fails if one of them fails."""

    own_arguments = frozenset({"await_"})

    one_output = True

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
            headers=self.headers,
            wait=self.await_,
        )
