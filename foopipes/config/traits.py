"""What a pipeline with no `id` is recognised by, and what is remembered of it."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from foopipes.config.nodes import Node, Position, Problem
from foopipes.config.scalars import as_written
from foopipes.core.ids import stable_id

_DIGEST_LENGTH = 12
_dumps = json.JSONEncoder(check_circular=False).encode


class Traits(Struct, frozen=True):
    """Steps are kept only as digests, since they may hold secrets."""

    triggers: frozenset[str]
    """With none, the pipeline's name stands in."""
    name: str | None
    steps: str
    """A digest of all its sections."""
    marks: frozenset[str]
    """Digests of its single steps, which outlast edits to the others."""

    @property
    def base_id(self) -> str:
        names = sorted(self.triggers)
        readable = re.sub(r"[^A-Za-z0-9_.-]+", "_", "+".join(names))
        return readable if readable == names[0] and len(readable) <= 80 else f"{readable[:80]}-{stable_id(*names)[:8]}"

    @property
    def long_id(self) -> str:
        return f"{self.base_id}-{self.steps[:8]}"

    @property
    def form(self) -> str:
        """The same only for the same triggers and steps."""
        return _digest([sorted(self.triggers), self.steps])


class Candidate(Struct, frozen=True):
    """A pipeline of the config, before it has its id."""

    traits: Traits
    written_id: str | None
    first_id: str
    """The id that it gets where nothing is remembered."""
    position: Position


class KnownPipeline(Struct, frozen=True):
    id: str
    traits: Traits
    earlier_forms: tuple[str, ...] = ()
    """Newest first. A replica may still run one of them, and an edit may be taken back."""
    removed: bool = False


class Identities(Struct, frozen=True):
    candidates: tuple[Candidate, ...]
    ids: tuple[str, ...]
    """One for each candidate."""
    known: tuple[KnownPipeline, ...]
    """What to remember once this config runs."""
    doubts: tuple[Problem, ...]
    """The pipelines that could not be told apart. With any, the config must not run."""


def traits_of(triggers: Sequence[str], name: str | None, sections: Sequence[Node | None]) -> Traits:
    written = [as_written(section) if section else None for section in sections]
    steps = [step for section in written for step in (section if isinstance(section, list) else [section])]
    marks = frozenset(mark for step in steps for mark in _marks(step))
    return Traits(frozenset(triggers or [name or "pipeline"]), name, _digest(written), marks)


def _marks(step: object) -> Iterator[str]:
    """Digests of the step and of its first key, which outlasts edits to the others. A bare `log` is too common."""
    if isinstance(step, dict) and any(value is not None for value in step.values()):
        yield _digest(step)
        key, value = next(iter(step.items()))
        if value is not None and key != "task":
            yield _first_key_digest(key, value) if type(value) is str else _digest([key, value])


@lru_cache(maxsize=256)  # many steps start alike
def _first_key_digest(key: str, value: str) -> str:
    return _digest([key, value])


def _digest(value: object) -> str:
    """Stored ids are made from this, so it must never change. 1.50 and 1.5 give the same digest."""
    return hashlib.sha256(_dumps([value]).encode()).hexdigest()[:_DIGEST_LENGTH]
