"""The data folder: one database for the queue, the dead letters and the stores."""

from pathlib import Path

from foopipes.api import DataFolder, Documents
from foopipes.backends.sqlite.archive import SqliteArchive
from foopipes.backends.sqlite.backend import SqliteBackend
from foopipes.backends.sqlite.database import Database

FILE_NAME = "foopipes.db"


async def open_data_folder(path: Path) -> DataFolder:
    """The caller holds the folder's lock. Raises `FoopipesError` for a folder that cannot be used."""
    return SqliteFolder(path, await Database.open(path / FILE_NAME))


class SqliteFolder(DataFolder):
    backend: SqliteBackend

    def __init__(self, path: Path, database: Database) -> None:
        self.path = path
        self.backend = SqliteBackend(database)
        self.kept_runs = SqliteArchive(database.ordered, database.express)
        self._database = database

    @property
    def problem(self) -> str | None:  # type: ignore[override]  # only the database may set it
        return self._database.problem

    def documents(self, namespace: str) -> Documents:
        return self.backend.documents(namespace)

    async def copy_to(self, file: Path) -> None:
        await self._database.copy_to(file)

    async def close(self) -> None:
        self.backend.close()
        await self._database.close()
