"""Reading and pausing pipelines, and changing those that were made through the API."""

import uuid
from collections.abc import Mapping
from typing import Any, cast

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from foopipes.admin.listing.paging import cooperatively, page_of
from foopipes.admin.listing.rsql import Filter
from foopipes.admin.masking.credentials import without_credentials, written_credentials
from foopipes.admin.masking.unmasking import masks_in, refuse_mask, unmasked
from foopipes.admin.reload import Reloader
from foopipes.admin.shapes import Definition, ListQuery, Page, Pipeline, PipelineFacts, RefusedError
from foopipes.admin.stored import StoredPipeline
from foopipes.config.definitions import SECTIONS, PipelineDefinition, PipelineOptions, Project
from foopipes.config.nodes import ConfigError
from foopipes.config.scalars import as_written
from foopipes.config.shapes import fields_of
from foopipes.core import clock
from foopipes.core.secrets import MASK
from foopipes.core.suggest import did_you_mean
from foopipes.runtime.control import Control

_AUTHOR = "api"


class Listed(Struct, frozen=True):
    """A pipeline from the files has no `stored`, and a stored one that does not load has no `definition`."""

    id: str
    name: str
    definition: PipelineDefinition | None
    stored: StoredPipeline | None

    @property
    def written(self) -> dict[str, Any]:
        if self.stored:
            return {**self.stored.definition, "id": self.id}
        assert self.definition
        return cast(dict[str, Any], as_written(self.definition.node))


class Pipelines:
    def __init__(self, engine: Control, reloader: Reloader) -> None:
        self._engine = engine
        self._reloader = reloader
        self._secrets = engine.host.secrets
        self._learned_from: Project | None = None

    def learn_credentials(self) -> None:
        """A credential that is written out in a definition is masked wherever else it turns up."""
        if self._learned_from is not self._engine.project:
            self._learned_from = self._engine.project
            for listed in self._all():
                for credential in written_credentials(listed.written):
                    self._secrets.add(credential)

    def find(self, id_or_name: str) -> Listed:
        every = self._all()
        found = [one for one in every if one.id == id_or_name] or [one for one in every if one.name == id_or_name]
        if len(found) > 1:
            raise RefusedError(409, f"several pipelines are named {id_or_name!r}; give an id")
        if not found:
            hint = did_you_mean(id_or_name, (one.name for one in every))
            raise RefusedError(404, f"there is no pipeline {id_or_name!r}{hint}")
        return found[0]

    def running_id(self, id_or_name: str) -> str:
        listed = self.find(id_or_name)
        if not self._engine.is_enabled(listed.id):
            state = "is disabled" if listed.definition else "does not load"
            raise RefusedError(409, f"the pipeline {listed.name!r} {state}")
        return listed.id

    def id_for(self, id_or_name: str | None) -> str | None:
        """Turns a name into an id. An unknown one passes unchanged, since a search may name a removed pipeline."""
        definition = self._engine.project.pipeline(id_or_name or "")
        return definition.id if definition else id_or_name or None

    async def page(self, query: ListQuery) -> Page[Pipeline]:
        rows = [self.row(listed) async for listed in cooperatively(self._all())]
        if query.ql:
            keys = [field.keys[0] for field in fields_of(PipelineOptions).values()]
            known = {*keys, "when", *SECTIONS, *Pipeline.__annotations__, *(key for row in rows for key in row)}
            rows = list(filter(Filter(query.ql, known).matches, rows))
        return await page_of(cooperatively(rows), query, lambda row: row)

    def row(self, listed: Listed) -> Pipeline:
        written, stored = listed.written, listed.stored
        loaded = clock.iso(self._reloader.files_read_at)
        facts = PipelineFacts(
            version=stored.version if stored else 1,
            createdInstant=stored.created_instant if stored else loaded,
            createdBy=stored.created_by if stored else "file",
            modifiedInstant=stored.modified_instant if stored else loaded,
            modifiedBy=stored.modified_by if stored else "file",
            source="api" if stored else "file",
            paused=self._engine.is_paused(listed.id),
        )
        if problem := self._reloader.broken.get(listed.id):
            facts["problem"] = self._secrets.mask(problem)
        disabled = listed.definition.options.disabled if listed.definition else written.get("disabled") is True
        identity = {"id": listed.id, "name": listed.name, "disabled": disabled}
        return cast(Pipeline, {**identity, **self.shown(written), **identity, **facts})

    def shown(self, written: Mapping[str, Any]) -> dict[str, Any]:
        return cast(dict[str, Any], without_credentials(written, self._secrets))

    async def create(self, body: Any) -> Listed:
        async with self._reloader.lock:
            now = clock.iso(clock.now())
            definition = self._checked(_definition_in(body), None)
            return await self._save(StoredPipeline(str(uuid.uuid4()), definition, 1, now, _AUTHOR, now, _AUTHOR))

    async def replace(self, id_or_name: str, body: Any) -> Listed:
        async with self._reloader.lock:
            stored = self._find_stored(id_or_name)
            definition = _definition_in(body)
            if body.get("id") != stored.id:
                raise RefusedError(400, f"the body must have the pipeline's id, {stored.id!r}")
            definition = self._checked(unmasked(definition, self.shown(stored.definition), stored.definition), stored)
            now = clock.iso(clock.now())
            return await self._save(
                replace(stored, definition=definition, version=stored.version + 1, modified_instant=now)
            )

    async def delete(self, id_or_name: str) -> str:
        async with self._reloader.lock:
            stored = self._find_stored(id_or_name)
            try:
                await self._reloader.delete(stored.id)
            except ConfigError as error:
                raise RefusedError(409, f"without this pipeline the others would not load:\n{error}") from None
        return stored.id

    def _all(self) -> list[Listed]:
        stored = self._reloader.stored
        loaded = {d.id: Listed(d.id, d.name, d, stored.get(d.id)) for d in self._engine.project.pipelines}
        broken = [stored[id_] for id_ in self._reloader.broken if id_ not in loaded]
        return [*loaded.values(), *(Listed(one.id, one.definition["name"], None, one) for one in broken)]

    def _find_stored(self, id_or_name: str) -> StoredPipeline:
        listed = self.find(id_or_name)
        if listed.stored is None:
            raise RefusedError(409, f"the pipeline {listed.name!r} comes from a config file; change it there")
        return listed.stored

    def _checked(self, definition: dict[str, Any], replaced: StoredPipeline | None) -> dict[str, Any]:
        try:
            name = msgspec.convert(definition, Definition)["name"]
        except msgspec.ValidationError:
            name = None
        if name is None or not name.isprintable():
            rule = "up to 128 letters, digits, _ and -, the first a letter or _"
            raise RefusedError(422, f"a pipeline needs a name that is an identifier: {rule}")
        if any(name in (other.id, other.name) for other in self._all() if not (replaced and other.id == replaced.id)):
            raise RefusedError(409, f"there is already a pipeline named {name!r}")
        self._refuse_copied_masks(definition, replaced)
        return definition

    def _refuse_copied_masks(self, definition: dict[str, Any], replaced: StoredPipeline | None) -> None:
        """Refuses a mask that was copied from another pipeline's definition, as it would be stored as the secret."""
        if new := {*masks_in(definition)} - {*masks_in(replaced.definition if replaced else None)}:
            others = [listed.written for listed in self._all()]
            copied = new & {*masks_in(list(map(self.shown, others)))} - {*masks_in(others)}
            if copied or MASK in written_credentials(definition):
                refuse_mask(f"the definition's {min(copied or new)[0]!r}")

    async def _save(self, stored: StoredPipeline) -> Listed:
        await self._reloader.save(stored)
        self.learn_credentials()
        return self.find(stored.id)


def _definition_in(body: Any) -> dict[str, Any]:
    if not isinstance(body, dict):
        raise RefusedError(400, "the body must be a JSON object")
    return {key: value for key, value in body.items() if key != "id" and key not in PipelineFacts.__annotations__}
