"""Gives a pipeline with no `id` the one that it had before, since all that is kept for it is under that id."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, count

from msgspec.structs import replace

from foopipes.config.nodes import Problem
from foopipes.config.traits import Candidate, Identities, KnownPipeline, Traits

_KEPT_FORMS = 8
_KEPT_REMOVED = 200

_Pair = tuple[int, str]
"""A candidate's number and a known id."""


def identify(candidates: Sequence[Candidate], known: Sequence[KnownPipeline]) -> Identities:
    matcher = _Matcher(candidates, known)
    matcher.match()
    written = {candidate.written_id for candidate in candidates}
    taken = {*(one.id for one in known), *written}
    ids = []
    for number, candidate in enumerate(candidates):
        earlier = matcher.matched.get(number)
        ids.append(candidate.written_id or (earlier.id if earlier else _new_id(candidate, taken)))
    doubts = (*matcher.doubts(), *_hiding_a_name(candidates, ids))
    return Identities(tuple(candidates), tuple(ids), _remembered(candidates, ids, known), doubts)


class _Matcher:
    """Pairs candidates, by their numbers, with known pipelines, from the surest evidence to the weakest."""

    def __init__(self, candidates: Sequence[Candidate], known: Sequence[KnownPipeline]) -> None:
        self.matched: dict[int, KnownPipeline] = {}
        self._candidates = candidates
        written = {candidate.written_id for candidate in candidates}
        self._sharing = Counter(candidate.traits.triggers for candidate in candidates)
        self._open = {number: one.traits for number, one in enumerate(candidates) if not one.written_id}
        self._present = {one.id: one for one in known if one.id not in written and not one.removed}
        self._removed = {one.id: one for one in known if one.id not in written and one.removed}

    def match(self) -> None:
        self._pair_equal(self._present, lambda traits: traits.form)
        self._drop_those_given_an_id()
        for pool in self._removed, self._present:
            self._pair_unique(pool, lambda one: (one.traits.form, *one.earlier_forms), lambda traits: traits.form)
        self._pair_equal(self._present, lambda traits: traits.name)
        self._pair_closest(self._present, _may_be_edited)
        self._pair_equal(self._present, lambda traits: None if traits.marks else traits.steps)
        self._pair_closest(self._removed, self._may_be_back)

    def doubts(self) -> Iterator[Problem]:
        """A problem for each new or returning pipeline that resembles a known one which found no match."""
        arrived = [*self._open, *(number for number, one in self.matched.items() if one.removed)]
        for number in arrived:
            candidate = self._candidates[number]
            if ids := [one.id for one in self._present.values() if _resembles(candidate.traits, one.traits)]:
                ids += [self.matched[number].id] if number in self.matched else []
                yield Problem(
                    candidate.position,
                    f"cannot tell whether this pipeline is the one that ran as {' or '.join(map(repr, ids))}; "
                    f"give it an id: {'that one' if len(ids) == 1 else 'one of those'}, as in `id: {ids[0]}`, "
                    "to keep its backlog, dead letters and dedupe keys, or a new one if it is new",
                )

    def _may_be_back(self, new: Traits, old: Traits) -> bool:
        return new.triggers == old.triggers and (self._sharing[new.triggers] == 1 or _keeps_half(new, old))

    def _drop_those_given_an_id(self) -> None:
        """Leaves out known pipelines that now have a written id, or a new one on their topic would get their old id."""
        forms = {candidate.traits.form for candidate in self._candidates if candidate.written_id}
        self._present = {id_: one for id_, one in self._present.items() if one.traits.form not in forms}

    def _pair_equal(self, pool: dict[str, KnownPipeline], key: Callable[[Traits], Hashable]) -> None:
        self._pair_unique(pool, lambda one: (key(one.traits),), key)

    def _pair_unique(
        self,
        pool: dict[str, KnownPipeline],
        keys: Callable[[KnownPipeline], Iterable[Hashable]],
        key: Callable[[Traits], Hashable],
    ) -> None:
        groups: defaultdict[Hashable, tuple[list[int], set[str]]] = defaultdict(lambda: ([], set()))
        for number, traits in self._open.items():
            groups[key(traits)][0].append(number)
        for one in pool.values():
            for value in keys(one):
                groups[value][1].add(one.id)
        for value, (numbers, ids) in groups.items():
            if value is not None and len(numbers) == len(ids) == 1 and ids <= pool.keys():
                self._pair(numbers[0], pool, ids.pop())

    def _pair_closest(self, pool: dict[str, KnownPipeline], is_possible: Callable[[Traits, Traits], bool]) -> None:
        while True:
            sides = {
                (number, id_): (new, one.traits)
                for number, new in self._open.items()
                for id_, one in pool.items()
                if is_possible(new, one.traits)
            }
            if not (clear := _clear_winners(sides)):
                return
            for number, id_ in clear:
                self._pair(number, pool, id_)

    def _pair(self, number: int, pool: dict[str, KnownPipeline], id_: str) -> None:
        self.matched[number] = pool.pop(id_)
        del self._open[number]


def _clear_winners(sides: dict[_Pair, tuple[Traits, Traits]]) -> list[_Pair]:
    """The pairs that beat every other with the same candidate or the same id."""
    rivals: defaultdict[int | str, list[_Pair]] = defaultdict(list)
    for pair in sides:
        for member in pair:
            rivals[member].append(pair)
    return [
        pair
        for pair, both in sides.items()
        if _is_credible(*both)
        and all(_beats(both, sides[rival]) for member in pair for rival in rivals[member] if rival != pair)
    ]


def _may_be_edited(new: Traits, old: Traits) -> bool:
    return bool(new.triggers & old.triggers) or (new.steps == old.steps and bool(new.marks))


def _is_credible(new: Traits, old: Traits) -> bool:
    return new.triggers <= old.triggers or new.triggers >= old.triggers or _keeps_half(new, old)


def _beats(pair: tuple[Traits, Traits], rival: tuple[Traits, Traits]) -> bool:
    """Whether `pair` shares all that `rival` shares, and more. With equal triggers, half the marks must be kept."""
    triggers, rival_triggers = (new.triggers & old.triggers for new, old in (pair, rival))
    marks, rival_marks = (new.marks & old.marks for new, old in (pair, rival))
    if triggers == rival_triggers:
        return marks > rival_marks and _keeps_half(*pair)
    return triggers > rival_triggers and marks >= rival_marks


def _keeps_half(new: Traits, old: Traits) -> bool:
    return 2 * len(new.marks & old.marks) >= max(1, len(old.marks))


def _resembles(new: Traits, old: Traits) -> bool:
    return _may_be_edited(new, old) or 2 * len(new.marks & old.marks) > max(len(new.marks), len(old.marks))


def _new_id(candidate: Candidate, taken: set[str | None]) -> str:
    long_id = candidate.traits.long_id
    choices = chain((candidate.first_id, long_id), (f"{long_id}-{number}" for number in count(2)))
    return next(id_ for id_ in choices if id_ not in taken)


def _hiding_a_name(candidates: Sequence[Candidate], ids: Sequence[str]) -> Iterator[Problem]:
    """A call looks for an id before a name, and so would reach the pipeline that used to have the name."""
    names = {candidate.traits.name for candidate in candidates}
    for candidate, id_ in zip(candidates, ids, strict=True):
        if id_ in names and id_ not in (candidate.first_id, candidate.traits.name):
            message = f"this pipeline ran as {id_!r}, which is now the name of another; give it an id"
            yield Problem(candidate.position, message)


def _remembered(
    candidates: Sequence[Candidate], ids: Sequence[str], known: Sequence[KnownPipeline]
) -> tuple[KnownPipeline, ...]:
    left = {one.id: one for one in known}
    present = []
    for candidate, id_ in zip(candidates, ids, strict=True):
        if before := left.pop(id_, None):
            forms = [form for form in (before.traits.form, *before.earlier_forms) if form != candidate.traits.form]
            present.append(KnownPipeline(id_, candidate.traits, tuple(forms[:_KEPT_FORMS])))
        elif not candidate.written_id:
            present.append(KnownPipeline(id_, candidate.traits))
    return (*present, *[replace(one, removed=True) for one in left.values()][:_KEPT_REMOVED])
