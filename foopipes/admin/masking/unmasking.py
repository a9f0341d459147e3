"""An edit is made on a masked copy. The real values go back in, so that a mask is never stored in their place."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NoReturn

from foopipes.admin.shapes import RefusedError
from foopipes.core.json import encode_canonical
from foopipes.core.numbers import NUMBER_TYPES
from foopipes.core.secrets import MASK


def unmasked(edited: Any, shown: Any, real: Any) -> Any:
    """Puts the real values back into `edited`, an edit of `shown`. Raises `RefusedError` if a mask is ambiguous."""
    if shown != real:
        return _restored(edited, shown, real, "$")
    _refuse_masks_from_elsewhere(edited, real, "$")
    return edited


def _refuse_masks_from_elsewhere(edited: Any, real: Any, path: str) -> None:
    """Refuses a mask that this process would not have made: one with other secrets may have shown the copy."""
    if isinstance(edited, dict) and isinstance(real, dict):
        for key in edited.keys() & real.keys():
            _refuse_masks_from_elsewhere(edited[key], real[key], f"{path}.{key}")
    elif isinstance(edited, list) and isinstance(real, list):
        for at, (member, original) in enumerate(zip(edited, real, strict=False)):
            _refuse_masks_from_elsewhere(member, original, f"{path}[{at}]")
    elif isinstance(edited, str) and MASK in edited and type(real) in (str, *NUMBER_TYPES) and MASK not in str(real):
        before, *_, after = edited.split(MASK)
        text = str(real)
        if len(text) > len(before + after) and text.startswith(before) and text.endswith(after):
            refuse_mask(path)


def masks_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text that holds the mask, with the key that it is under."""
    if isinstance(value, str) and MASK in value:
        yield key, value
    elif isinstance(value, list):
        for member in value:
            yield from masks_in(member, key)
    elif isinstance(value, dict):
        for name, member in value.items():
            yield from masks_in(name)
            yield from masks_in(member, name)


def refuse_mask(where: str) -> NoReturn:
    raise RefusedError(422, f"{where} holds the mask {MASK}, which is not the real value; write that value out in full")


def _has_mask(value: Any) -> bool:
    return any(masks_in(value))


def _restored(edited: Any, shown: Any, real: Any, path: str) -> Any:
    if not _has_mask(edited):
        return edited
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(real, dict) and len(shown) == len(real):
        return _restored_fields(edited, shown, real, path)
    if isinstance(edited, list) and isinstance(shown, list):
        return _restored_members(edited, shown, real, path)
    if edited == shown:
        return real
    if shown == real and _has_mask(real):  # the real data itself holds these asterisks
        return edited
    refuse_mask(path)


def _restored_fields(edited: dict[str, Any], shown: dict[str, Any], real: dict[str, Any], path: str) -> dict[str, Any]:
    real_keys = dict(zip(shown, real, strict=True))
    restored = {}
    for key, value in edited.items():
        real_key = real_keys[key] if key in shown else _restored(key, None, None, path)
        restored[real_key] = _restored(value, shown.get(key), real.get(real_key), f"{path}.{key}")
    return restored


def _restored_members(edited: list[Any], shown: list[Any], real: list[Any], path: str) -> list[Any]:
    """Matches members by content, since they may have moved. A single changed one matches the single one gone."""
    places = [at for at, member in enumerate(edited) if _has_mask(member)]
    before = [at for at, member in enumerate(shown) if _has_mask(member)]
    alike: defaultdict[bytes, list[int]] = defaultdict(list)
    for at in before:
        alike[encode_canonical(shown[at])].append(at)
    now: defaultdict[bytes, list[int]] = defaultdict(list)
    for at in places:
        now[encode_canonical(edited[at])].append(at)
    changed = [at for spelling, ats in now.items() if spelling not in alike for at in ats]
    gone = [at for spelling, ats in alike.items() if spelling not in now for at in ats]
    restored = list(edited)
    for spelling, ats in now.items():
        origins = alike.get(spelling) or (gone if len(changed) == len(gone) == 1 else [])
        if origins and all(real[origin] == real[origins[0]] for origin in origins):
            origins = origins[:1] * len(ats)
        if len(origins) != len(ats):
            refuse_mask(f"{path}[{ats[0]}]")
        for at, origin in zip(ats, origins, strict=True):
            restored[at] = _restored(edited[at], shown[origin], real[origin], f"{path}[{at}]")
    return restored
