"""Lines for any number of files, kept in order: in memory while they are few, then in a temporary SQLite file."""

import sqlite3
from collections.abc import Iterator
from tempfile import NamedTemporaryFile

from foopipes.api import TaskError

MOST_IN_MEMORY = 256 * 1024
_BYTES_PER_FILE = 512


class Spool:
    """Each file keeps the first label that it is given."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder
        self._held: dict[str, tuple[bytes, bytearray]] = {}
        self._size = 0
        self._spilled: sqlite3.Connection | None = None
        self._failure: str | None = None

    def add(self, file: str, label: bytes, lines: bytes) -> None:
        if file not in self._held:
            self._held[file] = label, bytearray()
            self._size += _BYTES_PER_FILE
        self._held[file][1].extend(lines)
        self._size += len(lines)
        if self._size > MOST_IN_MEMORY:
            self._spill()

    def files(self) -> Iterator[tuple[str, bytes]]:
        """Each file with its label."""
        if self._spilled or self._failure:
            found = self._spill().execute("SELECT file, label, min(rowid) FROM chunks GROUP BY file")
            return ((file, label) for file, label, _ in found)
        return ((file, label) for file, (label, _) in self._held.items())

    def chunks(self, file: str) -> Iterator[bytes]:
        """Each holds whole lines. Call `files` first."""
        if self._spilled is None:
            return iter([bytes(self._held[file][1])])
        found = self._spilled.execute("SELECT lines FROM chunks WHERE file = ? ORDER BY rowid", (file,))
        return (lines for (lines,) in found)

    def clear(self) -> None:
        if self._spilled:
            self._spilled.close()
        self._held, self._size, self._spilled = {}, 0, None

    def _spill(self) -> sqlite3.Connection:
        """Moves the lines from memory to disk. A failure loses lines, so every later call fails too."""
        held, self._held, self._size = self._held, {}, 0
        if self._failure is None:
            try:
                self._spilled = self._spilled or self._open()
                with self._spilled:
                    rows = ((file, label, lines) for file, (label, lines) in held.items())
                    self._spilled.executemany("INSERT INTO chunks VALUES (?, ?, ?)", rows)
                return self._spilled
            except (OSError, sqlite3.Error) as error:
                self._failure = f"cannot keep the run's rows in the data folder: {error}"
        raise TaskError(self._failure)

    def _open(self) -> sqlite3.Connection:
        """The file loses its name at once, so that it goes with the process, however that ends."""
        with NamedTemporaryFile(dir=self._folder, prefix=".rows-") as file:
            connection = sqlite3.connect(file.name)
            connection.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA locking_mode = EXCLUSIVE;"
                "CREATE TABLE chunks (file TEXT, label BLOB, lines BLOB); CREATE INDEX chunks_by_file ON chunks (file)"
            )
        return connection
