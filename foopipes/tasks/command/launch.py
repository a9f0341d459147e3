"""What a program is started with, and what comes of it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct


class Launch(Struct, frozen=True):
    program: str
    args: Sequence[str]
    cwd: Path
    env: Mapping[str, str]
    """Added to the daemon's own."""
    stdin: bytes | None
    keep_stdout: bool


class Exit(Struct, frozen=True):
    code: int
    """Below zero: the signal that ended it."""
    stdout: bytes = b""
    stderr: bytes = b""
    """Only its end."""
