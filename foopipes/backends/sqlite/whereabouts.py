"""Whether the open database is still the one that the next start would find."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foopipes.api import UnavailableError


class Whereabouts:
    """SQLite goes on writing to a file that was removed, and reports success."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._opened = file.stat()
        self._size = self._opened.st_size
        self._log = Path(f"{file.resolve()}-wal")
        self._opened_log = self._log.stat()
        self._overwritten = False
        self.problem = f"{file} was removed or replaced while in use, so nothing more is accepted; restart Foopipes"

    @property
    def is_lost(self) -> bool:
        return self._overwritten or not (_is_at(self._file, self._opened) and _is_at(self._log, self._opened_log))

    @contextmanager
    def writing(self, *, adds: bool) -> Iterator[None]:
        """Raises `UnavailableError` for a write that adds to a lost file, even one that was lost meanwhile."""
        # A file that was emptied or copied over keeps its inode. Its size tells, since only these writes change it.
        self._overwritten |= self._current_size() != self._size
        if adds and self.is_lost:
            raise UnavailableError(self.problem)
        try:
            yield
        finally:
            self._size = self._current_size()
        if adds and self.is_lost:
            raise UnavailableError(self.problem)

    def _current_size(self) -> int:
        try:
            found = self._file.stat()
        except OSError:
            return self._size
        return found.st_size if os.path.samestat(found, self._opened) else self._size


def _is_at(path: Path, opened: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), opened)
    except OSError:
        return False
