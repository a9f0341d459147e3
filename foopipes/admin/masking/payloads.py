"""An item as the API shows it: as JSON, masked, and if need be cut short."""

import base64
from typing import Any

from foopipes.admin import shapes
from foopipes.admin.shapes import Payload, RefusedError
from foopipes.core.event import event_of
from foopipes.core.item import MISSING, Item
from foopipes.core.message import Message
from foopipes.core.secrets import Secrets, group_secrets, header_secrets
from foopipes.core.task import Effect

PREVIEW_CHARACTERS = 2000
# Far more is read than is shown, so that a secret is masked whole before the text is cut.
_READ_AHEAD = 16384
_PER_VALUE = 4


def as_text(data: bytes) -> str:
    """For masking bytes as text. `as_bytes` gives the same bytes back."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def as_json(data: Any) -> Any:
    """Bytes are shown as text where they are text, and otherwise as `{base64}`."""
    try:
        return data.decode() if type(data) is bytes else data
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def bytes_from_json(shown: Any) -> bytes:
    try:
        return shown.encode() if isinstance(shown, str) else base64.b64decode(shown["base64"], validate=True)
    except (ValueError, TypeError, KeyError):
        raise RefusedError(400, 'binary data must be text, or {"base64": "..."}') from None


def secrets_for(message: Message, known: Secrets) -> Secrets:
    """Adds the message's own secrets. Nothing else varies, so an edit later meets the masks that were shown."""
    headers = message.item.system_metadata.get("response", {}).get("headers", {})
    return known.including((*group_secrets(event_of(message)), *header_secrets(headers)))


def masked(data: Any, secrets: Secrets) -> Any:
    return as_bytes(secrets.mask(as_text(data))) if type(data) is bytes else secrets.mask_value(data)


def shown_effect(effect: Effect, secrets: Secrets) -> shapes.Effect:
    details = {name: value for name, value in effect.details.items() if value}
    shown = shapes.Effect(action=secrets.mask(effect.action), details=secrets.mask_value(details))
    return shown if effect.data is MISSING else {**shown, "data": as_json(masked(effect.data, secrets))}


def payload(item: Item, secrets: Secrets, *, whole: bool) -> Payload:
    data, metadata, truncated = item.data, {**item.system_metadata, **item.metadata}, False
    if not whole:
        for_data, for_metadata = _Clipper(secrets), _Clipper(secrets)
        data, metadata = for_data.clip(data), for_metadata.clip(metadata)
        truncated = for_data.has_cut or for_metadata.has_cut
    return Payload(
        data=as_json(masked(data, secrets)),
        metadata=secrets.mask_value(metadata),
        binary=type(data) is bytes,
        truncated=truncated,
    )


class _Clipper:
    """Copies the start of a value, and takes no longer for a huge one."""

    def __init__(self, secrets: Secrets) -> None:
        self.has_cut = False
        self._secrets = secrets
        self._left = PREVIEW_CHARACTERS

    def clip(self, value: Any) -> Any:
        self._left -= _PER_VALUE
        if type(value) is bytes:
            return as_bytes(self._text(as_text(value[: 4 * _READ_AHEAD])))
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {self._key(key): self.clip(member) for key, member in self._while_room(value.items())}
        if isinstance(value, list | tuple):
            return [self.clip(member) for member in self._while_room(value)]
        return value

    def _key(self, key: str) -> str:
        # A header's value is masked by its name, so an ordinary name is never cut.
        return self._text(key, at_least=200)

    def _text(self, text: str, at_least: int = 0) -> str:
        room = max(self._left, at_least)
        self._left -= len(text)
        if len(text) <= room:
            return text
        self.has_cut = True
        return self._secrets.mask(text[: room + _READ_AHEAD])[:room] + "…"

    def _while_room(self, members: Any) -> Any:
        for member in members:
            if self._left <= 0:
                self.has_cut = True
                return
            yield member
