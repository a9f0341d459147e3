"""The data folder: one database for the queue, the dead letters and the stores."""

from pathlib import Path

from foopipes.api import DataFolder, Documents, Queue
from foopipes.backends.sqlite.database import Database
from foopipes.backends.sqlite.documents import SqliteDocuments
from foopipes.backends.sqlite.queue import SqliteQueue
from foopipes.backends.sqlite.sweeper import Purger

FILE_NAME = "foopipes.db"


async def open_data_folder(path: Path) -> DataFolder:
    """The caller holds the folder's lock. Raises `FoopipesError` for a folder that cannot be used."""
    return SqliteFolder(path, await Database.open(path / FILE_NAME))


class SqliteFolder(DataFolder):
    def __init__(self, path: Path, database: Database) -> None:
        self.path = path
        self._database = database
        self._purger = Purger(database.express, "documents", "body")
        self._queue = SqliteQueue(database, self.documents("queue:leases"))

    @property
    def problem(self) -> str | None:  # type: ignore[override]  # only the database may set it
        return self._database.problem

    @property
    def queue(self) -> Queue:
        return self._queue

    def documents(self, namespace: str) -> Documents:
        return SqliteDocuments(self._database.ordered, self._purger, namespace)

    async def close(self) -> None:
        self._queue.close()
        self._purger.close()
        await self._database.close()
