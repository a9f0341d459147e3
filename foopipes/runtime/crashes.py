"""Counts the crashes that each message was running during.

The journal is a memory-mapped file, which the system keeps when the process is killed. Marking a run thus costs no
system call, counts only runs that had started, and works the same for every kind of queue.
"""

import hashlib
import logging
import mmap
from pathlib import Path

from foopipes.core.errors import FoopipesError
from foopipes.core.message import Message

log = logging.getLogger(__name__)

QUARANTINE_AFTER = 3
GIVE_UP_AFTER = 10

_HEADER = b"foopipes runs 1".ljust(32)
_SLOTS = 16384
_KEY, _SLOT = 16, 18  # a key, a count of crashes, and whether it is running
_SIZE = len(_HEADER) + _SLOTS * _SLOT


def journal_key(pipeline: str, message: Message) -> bytes:
    envelope = message.envelope
    text = f"{pipeline}\0{message.id}\0{envelope.replays}{'+' * envelope.upstream_replays}"
    return hashlib.blake2b(text.encode(), digest_size=_KEY).digest()


class CrashJournal:
    """A count has a slot, and so has each run while it lasts. Copies of one message share the count."""

    def __init__(self, file: Path | None) -> None:
        """With no file, it forgets everything when it is closed."""
        self._map = _open(file) if file else mmap.mmap(-1, _SIZE)
        counts: dict[bytes, int] = {}
        running: dict[bytes, None] = {}
        slots = range(len(_HEADER), _SIZE, _SLOT)
        columns = (self._map[len(_HEADER) + _KEY + column :: _SLOT] for column in (0, 1))
        for at, crashes, is_running in zip(slots, *columns, strict=True):
            if crashes:
                key = self._map[at : at + _KEY]
                counts[key] = max(crashes, counts.get(key, 0))
            if is_running:
                running[self._map[at : at + _KEY]] = None
        # Messages that another replica finished are never cleared, so the oldest counts make way.
        kept = list(running | dict.fromkeys(counts))[: _SLOTS // 2]
        table = b"".join(key + bytes((min(counts.get(key, 0) + (key in running), 255), 0)) for key in kept)
        if running:
            log.warning("the last process died while it ran %d messages, which count that crash", len(running))
        if counts or running:
            self._map[len(_HEADER) :] = table.ljust(_SLOTS * _SLOT, b"\0")
        self.suspects = dict(zip(kept, slots, strict=False))
        """The slot of each message that has seen a crash."""
        self._free = list(reversed(slots[len(kept) :]))

    def crashes(self, key: bytes) -> int:
        return self._map[self.suspects[key] + _KEY] if key in self.suspects else 0

    def begin(self, key: bytes) -> int | None:
        """Gives the slot to pass to `end`."""
        if not self._free:
            return None
        at = self._free.pop()
        self._map[at : at + _SLOT] = key + b"\0\1"
        return at

    def end(self, at: int) -> None:
        self._map[at + _KEY + 1] = 0
        self._free.append(at)

    def clear(self, key: bytes) -> None:
        """The message has run to its end, so the crashes were not its own."""
        if (at := self.suspects.pop(key, None)) is not None:
            self._map[at + _KEY] = 0
            self._free.append(at)

    def close(self) -> None:
        self._map.close()


def _open(file: Path) -> mmap.mmap:
    content = file.read_bytes() if file.exists() else b""
    name, _, version = content[: len(_HEADER)].strip().rpartition(b" ")
    if name == b"foopipes runs" and version.isdigit() and int(version) > 1:
        raise FoopipesError(f"{file} is from a newer Foopipes")
    if len(content) != _SIZE or not content.startswith(_HEADER):
        if content.strip(b"\0"):
            log.warning("%s is damaged, so the counts of crashes start again", file)
        file.write_bytes(_HEADER.ljust(_SIZE, b"\0"))  # in full, since a hole could not be filled on a full disk
    with file.open("r+b") as stream:
        return mmap.mmap(stream.fileno(), _SIZE)
