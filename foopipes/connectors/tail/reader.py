"""Reads whole lines from one open file, and knows whether that file is still what was read."""

import codecs
import hashlib
import logging
import os
import stat
from pathlib import Path

from msgspec import Struct

from foopipes.api import find_codec, limits

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MAX_LINE_BYTES = 8 * limits.MIB

_BATCH_BYTES = 64 * 1024
_MARK_BYTES = 1024
# These codecs would put a byte order mark before the line break that is searched for.
_WITHOUT_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16le", "utf-32": "utf-32le"}

Lines = list[str | bytes]


class Position(Struct, frozen=True):
    v: int
    inode: int | None = None
    """None until there is a file."""
    offset: int = 0
    mark: str = ""
    """A hash of the first and the last bytes before `offset`. Inodes are reused, and files are rewritten."""
    modified: int = 0
    """The file's time, in nanoseconds, when it was last read."""
    in_long_line: bool = False
    rotated: "Position | None" = None
    """The position in the previous file, which may get late lines."""


class Reader:
    def __init__(self, path: Path, encoding: str) -> None:
        if not stat.S_ISREG(path.stat().st_mode):  # Opening a pipe would block.
            raise OSError("it is not a regular file")
        self._file = path.open("rb", buffering=0)
        self._path = path
        self._encoding = encoding
        self._warned: set[str] = set()
        self.position = self._at(0)

    def close(self) -> None:
        self._file.close()

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def holds(self, position: Position) -> bool:
        """Whether the file still has the content that was read up to this position."""
        return self._mark(position.offset) == position.mark

    def go_to(self, offset: int, *, in_long_line: bool = False) -> None:
        self.position = self._at(offset, in_long_line)

    def go_to_last_line(self) -> None:
        """To the end, or to the start of a line that is still being written."""
        size = self.status().st_size
        start = max(0, size - MAX_LINE_BYTES) // 4 * 4  # A character starts there, in UTF-16 and UTF-32 too.
        self.go_to(size - len(_split(self._read(start, size - start), self._codec())[-1]))

    def read(self, *, finished: bool = False) -> Lines | None:
        """The next batch, or None at the end. In a `finished` file the last line needs no line break."""
        offset, codec, size = self.position.offset, self._codec(), _BATCH_BYTES
        if offset == 0 and len(codec.encode("\n")[0]) == 1:
            offset = self._after_zeros()
        while True:
            chunk = self._read(offset, size)
            *raw, rest = _split(chunk, codec)
            if raw or len(chunk) < size or size >= MAX_LINE_BYTES:
                break
            size *= 2
        too_long = len(rest) >= MAX_LINE_BYTES
        if not raw and rest and (too_long or finished):
            raw, rest = [rest], b""
        if not raw:
            return None
        if too_long:
            self._warn(f"a line is longer than {MAX_LINE_BYTES // limits.MIB} MiB, so it is sent as bytes, in pieces")
        lines: Lines = [raw.pop(0)] if too_long or self.position.in_long_line else []
        lines += [self._decode(line, codec) for line in raw]
        self.go_to(offset + len(chunk) - len(rest), in_long_line=too_long)
        return [line for line in lines if line]

    def _after_zeros(self) -> int:
        """A writer that does not open its file for appending leaves zeros in place of what was truncated."""
        offset = 0
        while (chunk := self._read(offset, _BATCH_BYTES)).startswith(b"\0"):
            offset += len(chunk) - len(chunk.lstrip(b"\0"))
        return offset

    def _decode(self, line: bytes, codec: codecs.CodecInfo) -> str:
        try:
            text = codec.decode(line)[0]
        except UnicodeError:
            self._warn(f"a line is not {codec.name} text, so its odd bytes are escaped; set `encoding` to read them")
            text = codec.decode(line, "backslashreplace")[0]
        return text.removeprefix("\ufeff").removesuffix("\r")

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("%s, after byte %d: %s", self._path, self.position.offset, problem)

    def _codec(self) -> codecs.CodecInfo:
        """Asked for each batch, since the file may have been empty or rewritten."""
        codec = find_codec(self._encoding, self._read(0, 4))
        return find_codec(_WITHOUT_BOM[codec.name]) if codec.name in _WITHOUT_BOM else codec

    def _at(self, offset: int, in_long_line: bool = False) -> Position:
        status = self.status()
        return Position(FORMAT_VERSION, status.st_ino, offset, self._mark(offset), status.st_mtime_ns, in_long_line)

    def _mark(self, offset: int) -> str:
        size = min(offset, _MARK_BYTES)
        return hashlib.sha256(self._read(0, size) + self._read(offset - size, size)).hexdigest()

    def _read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)


def _split(chunk: bytes, codec: codecs.CodecInfo) -> list[bytes]:
    """Splits at line breaks, which are several bytes long in UTF-16 and UTF-32."""
    newline = codec.encode("\n")[0]
    if len(newline) == 1:
        return chunk.split(newline)
    lines, start, found = [], 0, -1
    while (found := chunk.find(newline, found + 1)) >= 0:
        if found % len(newline) == 0:  # Else these bytes are parts of two other characters.
            lines.append(chunk[start:found])
            start = found + len(newline)
    return [*lines, chunk[start:]]
