"""What a connector to a file server implements. It never retries.

Any call may raise `OutageError`, and raises `TaskError` for what waiting cannot mend.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import IO, NamedTuple

from foopipes.core.errors import TaskError


class FileStatus(NamedTuple):
    size: int
    modified: int
    """In nanoseconds, by the server's clock."""
    tag: str = ""
    """Differs for each content, if the server has such a thing."""


class ChangedError(TaskError):
    """The file is no longer as its status said."""


class FileServer(ABC):
    """Paths have no `.` or `..` in them, and may start with a slash."""

    @abstractmethod
    async def check(self) -> None:
        """Raises `OutageError` unless it can be reached and signed in to."""

    @abstractmethod
    async def status(self, path: str) -> FileStatus | None: ...

    @abstractmethod
    async def read(self, path: str, status: FileStatus, start: int, size: int) -> bytes:
        """Raises `ChangedError`."""

    @abstractmethod
    async def write(self, path: str, content: IO[bytes]) -> None:
        """A reader sees the old content or the new, never a part. Folders are made as needed."""

    @abstractmethod
    async def append(self, path: str, status: FileStatus | None, pieces: Sequence[bytes]) -> None:
        """No piece may be left in part. It may raise `ChangedError`, and is then called again."""

    @abstractmethod
    async def delete(self, path: str) -> None:
        """A missing file is fine."""

    @abstractmethod
    async def move(self, path: str, status: FileStatus, target: str) -> None:
        """The caller has checked that `target` does not exist.

        With a tag in `status`, it moves that version or raises `ChangedError`. With none, the caller checks what moved.
        """

    @abstractmethod
    def entries(self, folder: str) -> AsyncIterator[tuple[str, FileStatus | None]]:
        """Each name with its status, or None for a folder.

        A missing folder raises `FileNotFoundError`, unless folders exist only while they hold something.
        Bytes of a name that are not UTF-8 are given as surrogates.
        """

    @abstractmethod
    async def close(self) -> None: ...
