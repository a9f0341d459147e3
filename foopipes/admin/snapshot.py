"""A copy of the running daemon's database."""

import shutil
from pathlib import Path
from typing import IO

from foopipes.admin.shapes import RefusedError
from foopipes.core.ids import new_id
from foopipes.core.limits import MIB, MIN_FREE_DISK_BYTES
from foopipes.core.service import DataFolder

_PREFIX = ".snapshot."


async def snapshot(data: DataFolder) -> IO[bytes]:
    """Returns the copy as an open, unlinked file, so that closing it frees its disk space."""
    needed = sum(file.stat().st_size for file in data.path.glob("*.db*")) + 2 * MIN_FREE_DISK_BYTES
    if shutil.disk_usage(data.path).free < needed:
        raise RefusedError(507, f"a backup of a running daemon needs {needed // MIB} MiB free in its data folder")
    (file := data.path / f"{_PREFIX}{new_id()}").touch(0o600)
    try:
        await data.copy_to(file)
        return file.open("rb")
    finally:
        file.unlink()


def remove_unfinished(folder: Path) -> None:
    """Removes the copies that a killed daemon left behind."""
    for file in folder.glob(f"{_PREFIX}*"):
        file.unlink()
