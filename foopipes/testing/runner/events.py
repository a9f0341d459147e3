"""Plays a case's events, each through the entry point that the real trigger would use."""

import asyncio
import hashlib
from typing import Any

from foopipes.connectors.filewatcher import FileWatcher
from foopipes.connectors.listener import HttpListener
from foopipes.core import clock
from foopipes.core.broker import KEY_HEADER
from foopipes.core.errors import FoopipesError
from foopipes.core.ids import new_id
from foopipes.core.item import Item
from foopipes.core.message import Envelope, Message
from foopipes.core.topics import STARTED
from foopipes.runtime.engine import Engine
from foopipes.runtime.gather.keeping import open_groups
from foopipes.runtime.triggers import RunningTrigger
from foopipes.testing.runner import targets
from foopipes.testing.runner.format import Event
from foopipes.testing.runner.values import as_bytes
from foopipes.testing.runner.world import Fault, World
from foopipes.testing.virtual_time import until_still

_LONGEST_PAUSE = 10 * 365 * 86400


class Player:
    def __init__(self, engine: Engine, world: World) -> None:
        self._engine = engine
        self._world = world
        self._project = world.project
        self._outlets = {
            trigger.name: RunningTrigger(engine.environment, trigger, pipelines, once=True)
            for trigger, pipelines in targets.triggers(world.project).items()
        }

    async def play(self) -> None:
        await self._start_listeners()
        case, started = self._world.case, []
        try:
            for event in case.when:
                if event.wait is not None:
                    await asyncio.sleep(event.wait)
                else:
                    started.append(asyncio.create_task(self._happen(event)))
                await until_still()
            if case.finish:
                await self._finish()
        finally:
            for task in started:
                task.cancel()

    async def _start_listeners(self) -> None:
        if listeners := [outlet for outlet in self._outlets.values() if isinstance(outlet.trigger, HttpListener)]:
            from foopipes.connectors.listener.server import WebhookServer
            from foopipes.testing.runner.webhooks import PortlessServer

            self._world.replacements[WebhookServer] = PortlessServer
            self._server: PortlessServer = self._world.shared(WebhookServer)
            for outlet in listeners:
                await outlet.start()
                await outlet.trigger.serve(outlet)

    async def _finish(self) -> None:
        """Waits for idleness with doubling pauses. `Engine.until_idle` polls each second, too often for long defers."""
        engine, pause = self._engine, 1
        while engine.gate.running or not (engine.environment.exit_code.done() or await self._nothing_waits()):
            if pause > _LONGEST_PAUSE:
                raise FoopipesError("the pipelines are still busy after ten years; `finish: false` ends a case early")
            await asyncio.sleep(pause)
            await until_still()
            pause *= 2

    async def _nothing_waits(self) -> bool:
        engine = self._engine
        if any(worker.waiting for worker in engine.workers.values()) or await open_groups(engine.environment):
            return False
        return await self._world.data.backend.is_empty(engine.pipelines)

    async def _happen(self, event: Event) -> None:
        item = Item(event.data if event.states("data") else {}, event.metadata)
        try:
            if self._engine.environment.exit_code.done():
                raise FoopipesError("the task `exit` has stopped the daemon before this")
            if event.topic is not None:
                await self._publish(event, item)
            elif event.webhook is not None:
                await self._request(event)
            elif event.tick is not None:
                outlet, tick = self._outlets[event.tick], Item({"time": clock.iso(clock.now())})
                await asyncio.gather(*(outlet.call(pipeline, tick) for pipeline in outlet.pipelines))
            elif event.drop is not None:
                await self._drop(event.drop, as_bytes(event.content))
            elif event.line is not None:
                outlet = self._outlets[targets.tails(self._project, event)[0].name]
                await asyncio.gather(*(outlet.send(Item(line)) for line in event.line.split("\n") if line))
            elif event.trigger is not None:
                await self._outlets[event.trigger].send(item)
            else:
                await self._invoke(str(event.invoke), item)
        except (FoopipesError, ValueError) as error:
            self._world.faults.append(Fault(event.where(), str(error)))
        except Exception as error:  # nothing awaits this task, so the case would pass
            self._world.faults.append(Fault(event.where(), f"the event failed: {error!r}"))

    async def _publish(self, event: Event, item: Item) -> None:
        headers = {**event.headers, **({} if event.key is None else {KEY_HEADER: event.key})}
        message = Message(new_id(), str(event.topic), item, clock.now(), headers=headers or None)
        pipelines = targets.subscribers(self._project, event)
        if event.topic == STARTED:
            await asyncio.gather(*(self._engine.environment.call(pipeline, message) for pipeline in pipelines))
        else:
            await self._engine.router.send(message, pipelines)

    async def _request(self, event: Event) -> None:
        answer: dict[str, Any] = {}
        self._world.seen["answers"].append(answer)  # in the order of the requests, whichever is answered first
        answer |= await self._server.send(event) | {"at": self._world.since_start(clock.now())}

    async def _invoke(self, name: str, item: Item) -> None:
        pipeline = self._project.pipeline(name)
        assert pipeline
        outcome = await self._engine.environment.call(
            pipeline.id, Message(new_id(), "invoke", item, clock.now(), Envelope(invoked_by="test")), outputs=True
        )
        self._world.seen["outputs"] += [output.data for output in outcome.outputs]

    async def _drop(self, path: str, content: bytes) -> None:
        world = self._world
        shown = world.name_of(path)
        world.files[shown] = bytearray(content)
        data = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        if shown.startswith("../"):
            shown = (world.folder / shown).resolve().as_posix()

        async def take(watcher: FileWatcher, name: str) -> None:
            prefix = targets.service_prefix(watcher)
            item = Item({"path": shown.removeprefix(prefix), "name": name, **data})
            succeeded = await self._outlets[watcher.name].send_and_wait(item)
            if await succeeded and watcher.archive is not None:
                archived = prefix + world.name_of(f"{watcher.archive or '.'}/{name}")
                world.files[archived], world.written[archived] = bytearray(content), None

        await asyncio.gather(*(take(*found) for found in targets.watchers(self._project, path).items()))
