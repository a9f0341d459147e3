"""Looking at, replaying and dropping dead letters, wherever they are kept."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import aclosing
from functools import partial
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from foopipes.admin.listing.paging import page_of
from foopipes.admin.listing.rsql import Filter
from foopipes.admin.masking.payloads import as_bytes, as_text, bytes_from_json, payload, secrets_for
from foopipes.admin.masking.unmasking import unmasked
from foopipes.admin.messages import queue_service
from foopipes.admin.runs import Runs
from foopipes.admin.shapes import (
    DryRun,
    Edit,
    Error,
    Letter,
    ListQuery,
    Page,
    Payload,
    RefusedError,
    Replayed,
    ReplayedOne,
    ReplaySteps,
    Selection,
)
from foopipes.core import clock
from foopipes.core.errors import TaskError, UnroutedError
from foopipes.core.ids import digest, stable_id
from foopipes.core.item import Item
from foopipes.core.message import DeadLetter, Message
from foopipes.core.record import Note
from foopipes.core.secret_names import parameter_fields
from foopipes.runtime.control import Control

_SHORTEST_PREFIX = 4
_ID_LENGTH = 32
_MOST_REASONS = 100
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1f]")


class _NotReplayableError(Exception):
    """This letter stays where it is. The rest of the selection is still replayed."""


class DeadLetterOffice:
    def __init__(self, engine: Control) -> None:
        self._engine = engine
        self._secrets = engine.host.secrets

    async def counts(self) -> dict[str | None, int]:
        counts: Counter[str | None] = Counter()
        for place in self._engine.dead_letters:
            counts.update(await place.counts())
        return counts

    async def page(self, pipeline: str | None, query: ListQuery) -> Page[Letter]:
        total = None
        if not query.ql:
            total = sum(count for id_, count in (await self.counts()).items() if pipeline in (None, id_))
        async with aclosing(await self.select(Selection(None, pipeline, query.ql or None, all=True))) as letters:
            return await page_of(letters, query, partial(self.row, whole=False), total)

    async def get(self, id_or_prefix: str) -> DeadLetter:
        async with aclosing(await self.select(Selection([id_or_prefix]))) as letters:
            async for letter in letters:
                return letter
        raise _missing(id_or_prefix)

    async def select(self, selection: Selection) -> AsyncGenerator[DeadLetter, None]:
        """Checks the selection at once, so that a refusal comes before the first letter is streamed."""
        fits, ids = self._predicate(selection), await self._resolve_ids(selection.ids)
        return (letter async for letter in self._browse(ids, selection.pipeline) if fits(letter))

    def row(self, letter: DeadLetter, *, whole: bool = True) -> Letter:
        secrets = secrets_for(letter.message, self._secrets)
        mask, error, message = secrets.mask, letter.error, letter.message
        position = error.position and mask(error.position)
        lineage, resume = message.envelope.lineage, message.envelope.resume
        row: Letter = {
            "id": letter.id,
            "pipeline": letter.pipeline,
            "topic": mask(message.topic),
            "reason": letter.reason,
            "error": Error(message=mask(error.message), type=error.type, task=error.task, position=position),
            "time": clock.iso(letter.time),
            "runId": letter.run_id,
            "replays": message.envelope.replays,
            "traceId": lineage.trace_id if lineage else None,
            "correlation": list(map(mask, lineage.keys)) if lineage else [],
            **payload(message.item, secrets, whole=whole),  # type: ignore[typeddict-item]
        }
        if resume and resume.place:
            row["place"] = mask(resume.place)
        if resume and resume.layout and resume.layout.columns:
            row["header"] = list(map(mask, resume.layout.columns))
        return row

    async def errors_of(self, ids: Collection[str]) -> dict[str, str]:
        """The masked error message of each of these letters that still exists, by its id."""
        return {each.id: self.row(_without_payload(each))["error"]["message"] async for each in self._browse(ids, None)}

    async def dry_run(self, id_or_prefix: str, edit: Edit, runs: Runs) -> DryRun:
        letter = await self.get(id_or_prefix)
        try:
            if letter.pipeline is None:
                raise _NotReplayableError("it has no pipeline")
            return await runs.dry_run(letter.pipeline, await self._message_to_replay(letter, edit), unmasked=False)
        except (_NotReplayableError, TaskError) as error:
            raise RefusedError(409, f"the dead letter cannot be tried: {error}") from None

    def steps(self, letter: DeadLetter) -> ReplaySteps:
        resume = letter.message.envelope.resume
        if not (resume and resume.steps and letter.pipeline and self._engine.is_enabled(letter.pipeline)):
            return ReplaySteps(steps=[], problem=None)
        steps, problem = self._engine.replay_steps(resume, letter.pipeline)
        return ReplaySteps(steps=steps, problem=problem)

    async def drop(self, selection: Selection) -> int:
        async def agree(_letter: DeadLetter) -> bool:
            return True

        return await self._remove(selection, agree)

    async def replay(self, selection: Selection, edit: Edit | None = None) -> Replayed:
        return await self._replay(selection, partial(self._send_again, edit=edit or Edit()))

    async def replay_one(self, id_or_prefix: str, edit: Edit, runs: Runs) -> ReplayedOne:
        answer = ReplayedOne(count=1, runId=None)

        async def send(letter: DeadLetter) -> None:
            if letter.pipeline:
                answer["runId"] = (await runs.enqueue(letter.pipeline, await self._message_to_replay(letter, edit))).id
            else:
                await self._send_again(letter, edit)

        result = await self._replay(Selection([id_or_prefix]), send)
        if not result["count"]:
            reason = next(iter(result["refused"].values()), "another request is replaying or dropping it")
            raise RefusedError(409, f"the dead letter is kept: {reason}")
        return answer

    async def _replay(self, selection: Selection, send: Callable[[DeadLetter], Awaitable[None]]) -> Replayed:
        result = Replayed(count=0, kept=0, refused={})

        async def is_sent(letter: DeadLetter) -> bool:
            try:
                began = clock.now()
                await send(letter)
            except (_NotReplayableError, TaskError) as error:
                result["kept"] += 1
                if result["kept"] <= _MOST_REASONS:
                    result["refused"][letter.id] = self._secrets.mask(str(error))
                return False
            if letter.pipeline and (lineage := (message := letter.message).envelope.lineage) and lineage.keys:
                note = Note(
                    "replayed", lineage.keys, letter.run_id, letter.id, message.topic, (letter.pipeline,), began
                )
                for listener in self._engine.note_listeners:
                    listener(note)
            return True

        result["count"] = await self._remove(selection, is_sent)
        return result

    async def _browse(self, ids: Collection[str] | None, pipeline: str | None) -> AsyncGenerator[DeadLetter, None]:
        for place in self._engine.dead_letters:
            async for letter in place.browse(ids=ids, pipeline=pipeline):
                yield letter

    def _predicate(self, selection: Selection) -> Callable[[DeadLetter], bool]:
        if selection.ids is None and not (selection.pipeline or selection.ql or selection.all):
            raise RefusedError(400, 'say which dead letters: give "ids", "pipeline" or "ql", or "all": true')
        if not selection.ql:
            return lambda _: True
        wanted = Filter(selection.ql, Letter.__annotations__)
        if wanted.fields.isdisjoint(Payload.__annotations__):
            return lambda letter: wanted.matches(self.row(_without_payload(letter)))
        return lambda letter: wanted.matches(self.row(letter))

    async def _resolve_ids(self, given: list[str] | None) -> set[str] | None:
        """Turns ids and prefixes into whole ids. Each must name one letter, and only a prefix needs a full scan."""
        if given is None:
            return None
        found: dict[str, set[str]] = {start: set() for start in given}
        lengths = {len(start) for start in given if _SHORTEST_PREFIX <= len(start) < _ID_LENGTH}
        async for letter in self._browse(None if lengths else given, None):
            for start in letter.id, *(letter.id[:length] for length in lengths):
                if start in found:
                    found[start].add(letter.id)
        for start, ids in found.items():
            if not ids:
                raise _missing(start)
            if len(ids) > 1:
                raise RefusedError(409, f"{len(ids)} dead letters start with {start!r}; give more of the id")
        return set().union(*found.values())

    async def _remove(self, selection: Selection, before: Callable[[DeadLetter], Awaitable[bool]]) -> int:
        fits, ids = self._predicate(selection), await self._resolve_ids(selection.ids)

        async def agrees(letter: DeadLetter) -> bool:
            return fits(letter) and await before(letter)

        return sum(
            [await place.remove(agrees, ids=ids, pipeline=selection.pipeline) for place in self._engine.dead_letters]
        )

    def _edited(self, message: Message, edit: Edit) -> Any:
        item = message.item
        real = as_text(item.data) if type(item.data) is bytes else item.data
        edited = as_text(bytes_from_json(edit.data)) if edit.binary else edit.data
        data = unmasked(edited, secrets_for(message, self._secrets).mask_value(real), real)
        return as_bytes(data) if edit.binary and not _is_typed_row(message, edit) else data

    async def _message_to_replay(self, letter: DeadLetter, edit: Edit) -> Message:
        message, resume = letter.message, letter.message.envelope.resume
        addresses = [edit.from_step] if isinstance(edit.from_step, str) else edit.from_step or []
        if mended := edit.data is not UNSET:
            if digest(data := self._edited(message, edit)) != digest(message.item.data):  # new data gets a new id
                message = replace(message, id=stable_id(message.id, digest(data)))
            if message.envelope.trigger and _is_request(message.item.data) and not _has_body(data):
                raise _NotReplayableError('its data is a whole request, so give yours as {"body": …}')
            message = replace(message, item=message.item.with_data(data))
        if letter.pipeline is not None and not self._engine.is_enabled(letter.pipeline):
            raise _NotReplayableError(f"its pipeline {letter.pipeline!r} was removed, renamed or disabled")
        if letter.pipeline is not None and resume and resume.steps:
            prepare = partial(self._engine.prepare_replay, message, letter.pipeline, addresses, mended=mended)
            # A mended row is parsed on a thread, since one with an unclosed quote holds the rest of its file.
            message = await asyncio.to_thread(prepare) if resume.malformed and mended else prepare()
        elif addresses:
            raise _NotReplayableError("only an item that `continueOnError` set aside can be replayed from a step")
        elif resume and resume.malformed and not mended:
            raise _NotReplayableError("its data could not be read, so it needs new data")
        # A letter's id depends on `replays`, so if the replay fails, removing this letter spares the new one.
        envelope = replace(
            message.envelope,
            reply_to=None,
            ticket=None,
            caller_waits=False,
            waiting=(),
            run_id=None,
            replays=message.envelope.replays + 1,
        )
        return replace(message, envelope=envelope)

    async def _send_again(self, letter: DeadLetter, edit: Edit) -> None:
        engine, message = self._engine, await self._message_to_replay(letter, edit)
        if letter.pipeline is not None:
            return await engine.send(message, letter.pipeline)
        try:
            service = queue_service(engine, letter.service or "queue")
            return await engine.publish(message, service, mandatory=True)
        except RefusedError as error:
            raise _NotReplayableError(str(error)) from None
        except UnroutedError:
            raise _NotReplayableError(f"still no pipeline subscribes to the topic {message.topic!r}") from None


def _is_typed_row(message: Message, edit: Edit) -> bool:
    """Whether a file's row was retyped as text. It stays text, since UTF-8 bytes may not be in the file's encoding."""
    resume = message.envelope.resume
    return bool(resume and resume.layout) and isinstance(edit.data, str) and not _CONTROL_CHARACTER.search(edit.data)


def _is_request(data: Any) -> bool:
    """A pipeline that selects `body` would drop data that has none, and complete."""
    return bool(parameter_fields(data)) and _has_body(data)


def _has_body(data: Any) -> bool:
    return type(data) is dict and "body" in data


def _without_payload(letter: DeadLetter) -> DeadLetter:
    return replace(letter, message=replace(letter.message, item=Item(None)))


def _missing(letter_id: str) -> RefusedError:
    return RefusedError(404, f"there is no dead letter {letter_id!r}")
