"""Remembers the ids of the pipelines that have none written: in the data folder, and for replicas in their broker."""

import asyncio
import copy
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from foopipes.admin.earlier_ids import earlier_ids
from foopipes.config.definitions import Project
from foopipes.config.identity import identify
from foopipes.config.known_pipelines import from_stored, read_known, to_stored, write_known
from foopipes.config.nodes import ConfigError, Problem
from foopipes.config.traits import Identities, KnownPipeline
from foopipes.core.backend import Backend
from foopipes.core.errors import OutageError
from foopipes.core.queue import QueueService
from foopipes.core.service import Host

_LEASE = "foopipes:pipeline-ids"
_BROKER_SECONDS = 15


class PipelineIds:
    def __init__(self, host: Host) -> None:
        self.unconfirmed: QueueService | None = None
        """The broker, if it was out of reach when the ids were last decided. Other replicas may then use others."""
        self.is_unwritten = False
        """Whether the data folder's record is behind, so that `write` must be tried again."""
        self._host = host
        self._known = read_known(host.data.path)
        self._confirmed: QueueService | None = None

    async def decide(self, project: Project, running: Project | None = None) -> Identities:
        """Gives the ids, and remembers them. Raises `ConfigError` where it cannot be told which pipeline is which."""
        brokers, unreached = _brokers_of(project), None
        if self._confirmed in brokers and project.identities.known == self._known:
            self.unconfirmed = None
            return _unambiguous(project.identities)
        for service in (each for each in brokers if not each.is_stream):
            try:
                async with asyncio.timeout(_BROKER_SECONDS), self._opened(service, running) as opened:
                    identities = await self._decide_with_replicas(project, opened)
            except (OutageError, TimeoutError):
                unreached = service
                break
            if identities:
                self._confirmed, self.unconfirmed = service, None
                return await self._remembered(identities)
        identities = _unambiguous(identify(project.identities.candidates, await self._known_here(project)))
        if brokers and not unreached:
            _require_default_ids(identities)
        self._confirmed, self.unconfirmed = None, unreached
        return await self._remembered(identities)

    async def write(self) -> None:
        """Brings the data folder's record up to date. Raises `OSError`."""
        if self.is_unwritten:
            await asyncio.to_thread(write_known, self._host.data.path, self._known or ())
            self.is_unwritten = False

    async def _decide_with_replicas(self, project: Project, service: QueueService) -> Identities | None:
        """Decides under a lease whose value is the replicas' shared record. None if the broker has no leases."""
        if not isinstance(backend := service.broker, Backend):
            return None
        if service.problem:
            raise OutageError(service.problem)
        async with backend.lease(_LEASE) as lease:
            assert lease
            if lease.value is None:
                known = await self._known_here(project, [backlog.pipeline for backlog in await backend.backlogs()])
            else:
                known = from_stored(lease.value, f"the lease {_LEASE!r} in the service {service.name!r}")
            identities = _unambiguous(identify(project.identities.candidates, known))
            if lease.value is None or identities.known != known:
                await lease.save(to_stored(identities.known))
            return identities

    async def _known_here(self, project: Project, on_broker: Sequence[str] = ()) -> Sequence[KnownPipeline]:
        return await earlier_ids(self._host, project, on_broker) if self._known is None else self._known

    @asynccontextmanager
    async def _opened(self, service: QueueService, running: Project | None) -> AsyncIterator[QueueService]:
        """Opens a copy of a service that is not running, since the engine needs the ids before it opens one."""
        if running and any(definition.service is service for definition in running.services.values()):
            yield service
            return
        await (service := copy.copy(service)).open(self._host)
        try:
            await service.broker.backlogs()  # waits for the first attempt to connect
            yield service
        finally:
            await service.close()

    async def _remembered(self, identities: Identities) -> Identities:
        if identities.known != (self._known or ()):
            self._known, self.is_unwritten = identities.known, True
            with suppress(OSError):  # a full disk must not stop a start
                await self.write()
        return identities


def _brokers_of(project: Project) -> list[QueueService]:
    """The replicated queue services that pipelines with no `id` read, with `queue` first."""
    unnamed = [pipeline for pipeline in project.pipelines if not pipeline.options.id]
    names = {"queue", *(when.service.name for pipeline in unnamed for when in pipeline.triggers)} if unnamed else ()
    services = (project.services[name].service for name in sorted(names, key=lambda name: (name != "queue", name)))
    return [service for service in services if isinstance(service, QueueService) and service.replicated]


def _unambiguous(identities: Identities) -> Identities:
    if identities.doubts:
        raise ConfigError(identities.doubts)
    return identities


def _require_default_ids(identities: Identities) -> None:
    """With no shared record, a new replica derives the ids from the config alone, so ours must equal those."""
    problems = [
        Problem(
            candidate.position,
            f"a new replica would know this pipeline as {candidate.first_id!r}, and this one knows it as {id_!r}; "
            f"give it an id, as in `id: {id_}`",
        )
        for candidate, id_ in zip(identities.candidates, identities.ids, strict=True)
        if id_ != candidate.first_id
    ]
    if problems:
        raise ConfigError(problems)
