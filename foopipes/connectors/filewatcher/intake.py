"""Follows each file of a watched folder from its arrival to its archive."""

import asyncio
import logging
from typing import NamedTuple

from foopipes.api import Item, Outlet, TaskError, UnavailableError, Watch, clock
from foopipes.connectors.filewatcher.ledger import Ledger, Seen
from foopipes.connectors.filewatcher.watched import Stamp, WatchedFolder

log = logging.getLogger(__name__)

_MOST_AWAITED = 64
_RETRY_SECONDS = 30.0
# Past this, a file that is still open is taken all the same.
_LONGEST_STALL_SECONDS = 600
_LEAST_WATCH_SECONDS = 1.0


class _Settling(NamedTuple):
    """A file that is taken at `ready_at`, unless it has changed by then."""

    stamp: Stamp
    ready_at: float
    """On the loop's clock."""


class Intake:
    def __init__(self, folder: WatchedFolder, watch: Watch, stable_for: float, ledger: Ledger, outlet: Outlet) -> None:
        self._folder = folder
        self._stable_for = stable_for
        self._ledger = ledger
        self._outlet = outlet
        self._seen = ledger.seen
        self._settling: dict[str, _Settling] = {}
        self._awaited: set[str] = set()
        self._failed_moves: dict[str, float] = {}
        """When to try each again."""
        self._slots = asyncio.Semaphore(_MOST_AWAITED)
        self._tasks = asyncio.TaskGroup()
        self._watch = watch
        self._time = asyncio.get_running_loop().time

    async def serve(self) -> None:
        async with self._ledger.loaded(), self._tasks:
            try:
                await (self._take_present() if self._outlet.once else self._take_forever())
            except UnavailableError:
                log.debug("stopped taking files from %s", self._folder.message_path(""))

    def wake(self) -> None:
        self._watch.wake()

    async def archive_finished(self) -> None:
        if not self._folder.has_archive:
            return
        async with self._ledger.loaded():
            await self._ledger.apply_successes(self._outlet.pipelines)
            self._failed_moves = {name: due for name, due in self._failed_moves.items() if due > self._time()}
            finished = {name for name, seen in self._seen.items() if seen.to_archive}
            for name in sorted(finished - self._awaited - self._failed_moves.keys()):
                await self._archive(name)

    async def _take_present(self) -> None:
        await self._scan(first=True)
        if self._settling:
            await self._watch.wait(max(file.ready_at for file in self._settling.values()) - self._time())
        for name in self._oldest_first(list(self._settling)):
            await self._take(name)

    async def _take_forever(self) -> None:
        async with self._watch:
            await self._scan(first=True)
            while await self._watch.wait(self._until_next_is_ready()):
                await self._scan(first=False)
                now = self._time()
                for name in self._oldest_first([name for name, file in self._settling.items() if file.ready_at <= now]):
                    await self._take(name)

    def _until_next_is_ready(self) -> float | None:
        times = [*(file.ready_at for file in self._settling.values()), *self._failed_moves.values()]
        return min(times) - self._time() if times else None

    def _oldest_first(self, names: list[str]) -> list[str]:
        return sorted(names, key=lambda name: (self._settling[name].stamp.modified, name))

    async def _scan(self, *, first: bool) -> None:
        await self.archive_finished()  # first, or a file whose move was cut short would be taken to be gone
        files = await self._folder.files()
        if unlisted := self._seen.keys() - files.keys() - self._awaited - self._failed_moves.keys():
            await self._ledger.forget(await self._folder.gone(unlisted))
        before, self._settling, now = self._settling, {}, self._time()
        for name, stamp in files.items():
            seen = self._seen.get(name)
            if name in self._awaited or (seen and seen.stamp == stamp):
                continue
            if name in before and before[name].stamp == stamp:
                self._settling[name] = before[name]
            else:
                self._settling[name] = _Settling(stamp, now + (self._first_wait(stamp) if first else self._stable_for))

    def _first_wait(self, stamp: Stamp) -> float:
        """A file's age counts toward `stableFor`. It is still watched briefly, as a server's clock may be behind."""
        age = max(0, clock.now() - stamp.changed / 1e9)
        return max(self._stable_for - age, min(self._stable_for, _LEAST_WATCH_SECONDS))

    async def _take(self, name: str) -> None:
        if self._outlet.stopping.is_set():
            return
        stamp = self._settling.pop(name).stamp
        is_recent = clock.now() - stamp.changed / 1e9 < _LONGEST_STALL_SECONDS
        if is_recent and await self._folder.is_open_for_writing(name):
            self._settling[name] = _Settling(stamp, self._time() + max(self._stable_for, _LEAST_WATCH_SECONDS))
            return
        try:
            sha256 = await self._folder.sha256(name, stamp)
        except (OSError, TaskError) as error:
            self._settling[name] = _Settling(stamp, self._retry_time(name, "read", error))
            return
        if sha256 is None:
            return
        seen = self._seen.get(name)
        item = Item({"path": self._folder.message_path(name), "name": name, "size": stamp.size, "sha256": sha256})
        event = f"{self._folder.message_path(name)} {sha256} {stamp.modified}"
        if seen and (seen.stamp.modified, seen.sha256) == (stamp.modified, sha256):
            seen.stamp = stamp  # Not a new version: its owner or mode changed, or the whole folder was copied.
            await self._ledger.save(name)
            await self._archive(name)
        elif not self._folder.has_archive:
            await self._outlet.send(item, event=event)
            self._seen[name] = Seen(stamp, sha256, awaited=())
            await self._ledger.save(name)
        else:
            await self._slots.acquire()
            # Note it before sending, since a run may end at once. Save it after, or a crash could lose the file.
            self._seen[name] = Seen(stamp, sha256, awaited=self._outlet.pipelines)
            try:
                outcome = await self._outlet.send_and_wait(item, event=event)
            except BaseException:
                del self._seen[name]
                raise
            await self._ledger.save(name)
            self._awaited.add(name)
            self._tasks.create_task(self._await_runs(name, outcome))

    async def _await_runs(self, name: str, outcome: asyncio.Future[bool]) -> None:
        """The outcome covers runs on replicas that do not share the ledger too."""
        try:
            if not await outcome:
                log.warning("%s is not archived, because a run failed", self._folder.message_path(name))
            elif seen := self._seen.get(name):
                seen.to_archive = True
                await self._ledger.save(name)
                await self._archive(name)
        except UnavailableError:
            log.debug("%s is archived later", self._folder.message_path(name))
        finally:
            self._awaited.remove(name)
            self._slots.release()
            self.wake()

    async def _archive(self, name: str) -> None:
        if not ((seen := self._seen.get(name)) and seen.to_archive and self._folder.has_archive):
            return
        try:
            if await self._folder.move_to_archive(name, seen.stamp, seen.sha256):
                await self._ledger.forget([name])
        except (OSError, TaskError) as error:
            self._failed_moves[name] = self._retry_time(name, "archive", error)

    def _retry_time(self, name: str, verb: str, error: Exception) -> float:
        log.error("cannot %s %s, and will try again: %s", verb, self._folder.message_path(name), error)
        return self._time() + _RETRY_SECONDS
