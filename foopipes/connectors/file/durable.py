"""Blocking changes to files and folders that a crash cannot leave half made."""

import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path

from foopipes.api import TaskError, stable_id, sync_path


def need_folder(folder: Path, *, create: bool) -> None:
    if folder.is_dir():
        return
    if not create:
        raise TaskError(f"the folder {folder} does not exist, and `createMissingFolders` is false")
    need_folder(folder.parent, create=True)
    if folder.is_file():
        raise TaskError(f"{folder} is a file, where a folder is needed")
    folder.mkdir(exist_ok=True)
    sync_path(folder.parent)


def write_all(descriptor: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def replace(path: Path, content: bytes) -> None:
    """Durable once the folder is synced. The file keeps its permissions."""
    try:
        old = path.stat()
    except FileNotFoundError:
        old = None
    if old and not stat.S_ISREG(old.st_mode):
        raise TaskError(f"cannot write {path}: it is not a regular file")
    # The same name each time, so that writing again after a crash clears away what the crash left.
    draft = path.with_name(f".{stable_id(path.name)}.tmp")
    descriptor = _claim(draft)
    try:
        if old:
            with suppress(PermissionError):
                os.fchmod(descriptor, old.st_mode & 0o777)
                os.fchown(descriptor, old.st_uid, old.st_gid)
        os.ftruncate(descriptor, 0)
        write_all(descriptor, content)
        os.fsync(descriptor)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)


def _claim(draft: Path) -> int:
    """Opens the draft once no other replica is using it."""
    while True:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), draft.stat()):
                    return descriptor
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
