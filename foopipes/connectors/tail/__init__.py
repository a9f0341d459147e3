"""The `tail` service."""

import asyncio
import logging
from contextlib import closing, suppress
from typing import Literal

import msgspec

from foopipes.api import (
    MISSING,
    Address,
    Documents,
    EncodingName,
    FileName,
    FoopipesError,
    Host,
    Item,
    Outlet,
    Trigger,
    UnavailableError,
    Watch,
)
from foopipes.connectors.tail.follower import Follower
from foopipes.connectors.tail.reader import FORMAT_VERSION, Position

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0


class Tail(Trigger, names="tail"):
    """Gives one message for each line that is added to a file, as a string. Empty lines are skipped.

    It follows rotation and truncation, and goes on where it was after a restart.

    ```yaml
    services:
      applog: { type: tail, filename: logs/app.log }
    pipelines:
      - when: [applog]
        do: [{ where: "$", matches: ERROR }]
        to: [{ file: errors.jsonl, append: true }]
    ```
    """

    filename: FileName
    """The file to follow. It need not exist yet."""
    from_: Literal["end", "start"] = "end"
    """Where to begin, the first time, in a file that is already there."""
    encoding: EncodingName = None
    """How the text is saved, such as `windows-1252`. A byte order mark overrides it. Default: UTF-8."""

    _follower: Follower
    _positions: Documents
    _saved: Position | None = None
    _problem: str | None = None

    @property
    def problem(self) -> str | None:
        return self._problem

    async def open(self, host: Host) -> None:
        self._follower = Follower(host.folder / self.filename, self.encoding or "utf-8")
        self._positions = host.data.documents(f"tail:{self.name}")

    async def start(self, outlet: Outlet) -> None:
        # The end is fixed before the daemon is ready, so that no line written after that is skipped.
        if await self._load() is None:
            try:
                await self._save(await asyncio.to_thread(self._follower.first_position, at_end=self.from_ == "end"))
            except OSError as error:
                raise FoopipesError(self._describe(error)) from None

    async def serve(self, outlet: Outlet) -> None:
        self._saved = await self._load()
        self._follower.position = self._saved or Position(FORMAT_VERSION)
        with closing(self._follower), suppress(UnavailableError):
            if outlet.once:
                await self._send_new_lines(outlet)
                if self._problem:
                    raise FoopipesError(self._problem)
                return
            async with Watch([self._follower.path], until=outlet.stopping) as watch:
                await self._send_new_lines(outlet)
                while await watch.wait(_RETRY_SECONDS if self._problem else self._follower.look_again_in):
                    await self._send_new_lines(outlet)
        self._problem = None

    async def _send_new_lines(self, outlet: Outlet) -> None:
        while not outlet.stopping.is_set():
            try:
                lines = await asyncio.to_thread(self._follower.read)
            except OSError as error:
                if self._problem is None and not outlet.once:
                    log.error("%s", self._describe(error))
                self._problem = self._describe(error)
                return
            self._problem = None
            await asyncio.gather(*[outlet.send(Item(line)) for line in lines or ()])
            await self._save(self._follower.position)
            if lines is None:
                return

    async def _load(self) -> Position | None:
        stored = await self._positions.get(Address(self.filename))
        if stored is MISSING:
            return None
        if stored["v"] > FORMAT_VERSION:
            raise FoopipesError(f"the position in {self.filename} was saved by a newer Foopipes")
        return msgspec.convert(stored, Position)

    async def _save(self, position: Position) -> None:
        if position != self._saved:
            await self._positions.put(Address(self.filename), msgspec.to_builtins(position))
            self._saved = position

    def _describe(self, error: OSError) -> str:
        return f"tail {self.name} cannot read {self._follower.path}: {error.strerror or error}"
