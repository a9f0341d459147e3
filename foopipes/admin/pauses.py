"""Stores which pipelines are paused, so that a pause outlasts a restart."""

import logging

from foopipes.core.documents import Address, Documents
from foopipes.runtime.control import Control

NAMESPACE = "admin:paused"

log = logging.getLogger(__name__)


class Pauses:
    def __init__(self, engine: Control) -> None:
        self._engine = engine
        self._paused: set[str] = set()
        self._changes = 0

    async def restore(self) -> None:
        await self.follow(self._engine.host.data.documents(NAMESPACE))

    async def follow(self, documents: Documents) -> None:
        """Pauses the pipelines that have a document there, and no others."""
        changes = None
        while changes != self._changes:  # a `set` during the read makes its result stale
            changes = self._changes
            stored = {pipeline async for pipeline in documents.keys("", "")}
        for pipeline in stored ^ self._paused:
            self._engine.pause(pipeline, pipeline in stored)
            if self._engine.is_paused(pipeline):
                log.warning("the pipeline %r is paused, and its messages wait until it is resumed", pipeline)
        self._paused = stored

    async def set(self, pipeline: str, paused: bool) -> None:
        """It takes effect at once, even if the disk is full, and returns once durable."""
        self._changes += 1
        (self._paused.add if paused else self._paused.discard)(pipeline)
        self._engine.pause(pipeline, paused)
        documents = (self._engine.shared_backend or self._engine.host.data).documents(NAMESPACE)
        await (documents.put(Address(pipeline), {"v": 1}) if paused else documents.delete(Address(pipeline)))
