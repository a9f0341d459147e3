"""A data folder as one file: a zip archive with a manifest, the database, and the ids of the pipelines."""

import json
import re
import shutil
import sqlite3
import zipfile
import zlib
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from foopipes.backends.sqlite import schema
from foopipes.backends.sqlite.folder import FILE_NAME as DATABASE
from foopipes.config.known_pipelines import FILE_NAME as PIPELINE_IDS
from foopipes.core import clock
from foopipes.core.errors import FoopipesError
from foopipes.core.files import sync_path

_FORMAT_VERSION = 1
_MANIFEST = "foopipes-backup.json"
_OTHER_FILES = re.compile(rf"{re.escape(PIPELINE_IDS)}|history/\w[\w.]*")
"""What is backed up besides the database. Only a folder from version 0.1.0 has `history`."""
_NOT_DATA = {"lock", ".gitignore", "lost+found"}


def write_backup(file: Path, folder: Path, database: IO[bytes], size: int | None) -> None:
    """`database` is a consistent copy. The file is private, and appears only once it is whole."""
    with TemporaryDirectory(dir=file.absolute().parent, prefix=f".{file.name}.") as scratch:
        (draft := Path(scratch, "draft")).touch(0o600)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
            archive.writestr(_MANIFEST, json.dumps({"v": _FORMAT_VERSION, "time": clock.iso(clock.now())}))
            with archive.open(DATABASE, "w", force_zip64=True) as target:
                shutil.copyfileobj(database, target)
            if archive.getinfo(DATABASE).file_size != size:
                raise FoopipesError("the daemon stopped before the copy was whole")
            for name in filter(_OTHER_FILES.fullmatch, (str(path.relative_to(folder)) for path in folder.rglob("*"))):
                archive.write(folder / name, name)
        sync_path(draft)
        draft.replace(file)
    sync_path(file.absolute().parent)


def is_backup(file: Path) -> bool:
    """An empty file counts too, since replacing it loses nothing."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
        return _MANIFEST in archive.namelist()
    return not file.stat().st_size


def back_up_stopped(file: Path, folder: Path) -> None:
    """The caller holds the lock. The folder is not upgraded, so this suits the moment before an upgrade."""
    if not (folder / DATABASE).exists():
        raise FoopipesError(f"there is nothing to back up in {folder}")
    with TemporaryDirectory(dir=file.absolute().parent, prefix=f".{file.name}.") as scratch:
        copy = Path(scratch, DATABASE)
        try:
            with closing(sqlite3.connect(folder / DATABASE)) as source, closing(sqlite3.connect(copy)) as target:
                source.backup(target)
        except sqlite3.Error as error:
            raise FoopipesError(f"cannot copy {folder / DATABASE}: {error}") from None
        with copy.open("rb") as database:
            write_backup(file, folder, database, copy.stat().st_size)


def restore(file: Path, folder: Path) -> str:
    """The caller holds the lock. Returns the time at which the backup was taken."""
    if {entry.name for entry in folder.iterdir()} - _NOT_DATA:
        raise FoopipesError(f"the data folder {folder} is not empty; move it away, or name another with --data-dir")
    with TemporaryDirectory(dir=folder, prefix=".restore.") as scratch:
        try:
            with zipfile.ZipFile(file) as archive:
                if (manifest := json.loads(archive.read(_MANIFEST)))["v"] > _FORMAT_VERSION:
                    raise FoopipesError(f"{file} was made by a newer Foopipes")
                names = [*filter(_OTHER_FILES.fullmatch, archive.namelist()), DATABASE]
                copies = [Path(archive.extract(name, scratch)) for name in names]
            schema.usable_version(copies[-1])
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, sqlite3.Error) as error:
            raise FoopipesError(f"{file} is not a whole backup: {error}") from None
        for name, copy in zip(names, copies, strict=True):
            copy.chmod(0o600)
            sync_path(copy)
            (folder / name).parent.mkdir(exist_ok=True)
            copy.replace(folder / name)
    sync_path(folder)
    return str(manifest["time"])
