"""Blocking changes to files and folders that a crash cannot leave half made."""

import errno
import fcntl
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from foopipes.api import TaskError, stable_id, sync_path

Content = bytes | IO[bytes] | Callable[[bytes], bytes]
"""A function gets the old content, which no other replica replaces meanwhile."""

_BLOCK = 1024 * 1024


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


def _existing(path: Path) -> os.stat_result | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise TaskError(f"cannot write {path}: it is not a regular file")
    return status


def check_replaceable(path: Path, *, create_folders: bool) -> None:
    """Raises if `replace` is known to fail. It changes nothing."""
    _existing(path)
    if not create_folders:
        need_folder(path.parent, create=False)
    if not os.access(next(folder for folder in path.parents if folder.is_dir()), os.W_OK):
        raise OSError(errno.EACCES, "its folder cannot be written")


def replace(path: Path, content: Content) -> None:
    """Durable once the folder is synced. The file keeps its permissions."""
    old = _existing(path)
    # The same name each time, so that writing again after a crash clears away what the crash left.
    draft = path.with_name(f".{stable_id(path.name)}.tmp")
    descriptor = _claim(draft)
    try:
        if old:
            with suppress(PermissionError):
                os.fchmod(descriptor, old.st_mode & 0o777)
                os.fchown(descriptor, old.st_uid, old.st_gid)
        os.ftruncate(descriptor, 0)
        if callable(content):
            content = content(path.read_bytes() if path.exists() else b"")
        if isinstance(content, bytes):
            write_all(descriptor, content)
        else:
            content.seek(0)
            while block := content.read(_BLOCK):
                write_all(descriptor, block)
        os.fsync(descriptor)
        draft.replace(path)
    except Exception:  # also when a run that was cut short has closed `content`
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
