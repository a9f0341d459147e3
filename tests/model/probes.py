"""The plugin that a scenario's config uses. It keeps what the test must see in files, which outlive a kill."""

import asyncio
import os
import random
import signal
from collections import Counter
from collections.abc import Sequence

from foopipes.api import Task, TaskError

_inside = Counter()
_pauses_until_kill = int(os.environ.get("PAUSES_UNTIL_KILL", "0"))


class Pause(Task, names="pause", default="name"):
    """Lets other work in, and leaves a file if more than `most` items are here at once."""

    name: str
    most: int | None = None
    edition: int = 0

    one_output = True

    async def run(self, item, run):
        global _pauses_until_kill
        _pauses_until_kill -= 1
        if _pauses_until_kill == 0:
            asyncio.get_running_loop().call_later(random.random() / 200, os.kill, os.getpid(), signal.SIGKILL)
        _inside[self.name] += 1
        try:
            if self.most and _inside[self.name] > self.most:
                (run.host.folder / f"crowded-{self.name}").touch()
            await asyncio.sleep(random.choice([0, 0, 0, 0.001, 0.003]))
        finally:
            _inside[self.name] -= 1
        return item


class Fail(Task, names="fail", default="ids"):
    """Fails these records until there is a file called `mended`."""

    ids: Sequence[str]

    one_output = True

    def run(self, item, run):
        if item.data["id"] in self.ids and not (run.host.folder / "mended").exists():
            raise TaskError("injected")
        return item


class Flaky(Task, names="flaky"):
    """Fails one time in six."""

    one_output = True

    def run(self, item, run):
        if not random.randrange(6):
            raise TaskError("flaky")
        return item


class AddOne(Task, names="add_one"):
    """Sets `count` to one more than `old`, which is a number, null or a record with a `count`."""

    one_output = True

    def run(self, item, run):
        old = item.data["old"] or 0
        return item.with_data({**item.data, "old": None, "count": 1 + (old if type(old) is int else old["count"])})
