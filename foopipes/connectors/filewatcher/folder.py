"""A watched folder on this machine: listing, hashing and archiving."""

import asyncio
import errno
import fcntl
import glob
import hashlib
import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from foopipes.api import Versions, stable_id, sync_path
from foopipes.connectors.filewatcher.pattern import Pattern
from foopipes.connectors.filewatcher.watched import Stamp, WatchedFolder, archived_stems

log = logging.getLogger(__name__)


T = TypeVar("T")
P = ParamSpec("P")


def _on_thread(work: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    return wraps(work)(lambda *arguments, **named: asyncio.to_thread(work, *arguments, **named))


class LocalFolder(WatchedFolder):
    def __init__(self, path: Path, pattern: Pattern, archive: Path | None, *, home: Path, skipped: Path) -> None:
        self.path = path
        self.pattern = pattern
        self.archive, self.has_archive = archive, archive is not None
        self._skipped = {os.path.realpath(folder) for folder in (archive, skipped) if folder}
        self._message_folder = Path(os.path.normpath(path))
        with suppress(ValueError):
            self._message_folder = self._message_folder.relative_to(os.path.normpath(home))
        self._problems: set[str] = set()

    def message_path(self, name: str) -> str:
        return (self._message_folder / name).as_posix()

    @_on_thread
    def files(self) -> dict[str, Stamp]:
        problems: set[str] = set()
        found = dict(self._walk(os.path.realpath(self.path), (), problems))
        for problem in problems - self._problems:
            log.warning("%s", problem)
        self._problems = problems
        return found

    @_on_thread
    def gone(self, names: Collection[str]) -> list[str]:
        """None are gone if the whole folder is missing, since it may only be unmounted."""
        return [name for name in names if _is_gone(self.path / name)] if self.path.is_dir() else []

    @_on_thread
    def sha256(self, name: str, stamp: Stamp) -> str | None:
        with suppress(FileNotFoundError):
            digest = _sha256(self.path / name)
            return digest if self._is_unchanged(name, stamp) else None
        return None

    @_on_thread
    def is_open_for_writing(self, name: str) -> bool:
        """Linux refuses a read lease on such a file. Only the file's owner and root may ask for one."""
        if sys.platform == "linux":
            with suppress(OSError), (self.path / name).open("rb") as file:
                # A broken lease sends SIGIO, which would end the process. SIGURG is ignored by default.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                try:
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                except BlockingIOError:
                    return not _is_network_share(os.fstat(file.fileno()).st_dev)
        return False

    @_on_thread
    def versions_since(self, name: str, since: float) -> Versions:
        present, archived = None, set()
        if self.pattern.takes_file(name.split("/")):
            with suppress(OSError):
                present = _sha256(self.path / name)
        if self.archive:
            plain = self.archive / name
            dated = plain.parent.glob(f"{glob.escape(plain.stem)}.????????T??????Z*{glob.escape(plain.suffix)}")
            for file in plain, *dated:
                with suppress(OSError):
                    if file.stat().st_ctime >= since:  # a move sets this time
                        archived.add(_sha256(file))
        return Versions(present, archived)

    @_on_thread
    def move_to_archive(self, name: str, stamp: Stamp, sha256: str) -> bool:
        assert self.archive
        source, wanted = self.path / name, self.archive / name
        moved, copied = (beside.with_name(self.name_in_transit(name, stamp, sha256)) for beside in (wanted, source))
        if self._is_unchanged(name, stamp):
            wanted.parent.mkdir(parents=True, exist_ok=True)
            try:
                source.replace(moved)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                if self._copy_to_archive(name, stamp, wanted):
                    source.replace(copied)  # removing it by name could remove a newer file
        if not (held := next((each for each in (moved, copied) if os.path.lexists(each)), None)):
            return False
        if not (is_same := _is_version(held, stamp, sha256)):
            _rename_to_free_name(held, source)
        elif held is moved:
            _rename_to_free_name(held, wanted)
        else:
            held.unlink()
        sync_path(source.parent)
        return is_same

    def _copy_to_archive(self, name: str, stamp: Stamp, wanted: Path) -> bool:
        draft = wanted.with_name(f".{stable_id(str(self.path / name))}.tmp")
        try:
            shutil.copy2(self.path / name, draft)
            sync_path(draft)
            if is_whole := self._is_unchanged(name, stamp):
                _rename_to_free_name(draft, wanted)
            return is_whole
        finally:
            draft.unlink(missing_ok=True)

    def _is_unchanged(self, name: str, stamp: Stamp) -> bool:
        with suppress(FileNotFoundError):
            return Stamp.of((self.path / name).stat()) == stamp
        return False

    def _walk(self, folder: str, above: tuple[str, ...], problems: set[str]) -> Iterator[tuple[str, Stamp]]:
        try:
            entries = list(os.scandir(folder))
        except FileNotFoundError:
            return
        except OSError as error:
            problems.add(f"cannot list {folder}: {error.strerror}")
            return
        for entry in entries:
            parts = (*above, entry.name)
            try:
                if entry.is_dir(follow_symlinks=False):
                    if entry.path not in self._skipped and self.pattern.enters_folder(parts):
                        yield from self._walk(entry.path, parts, problems)
                elif self.pattern.takes_file(parts) and entry.is_file():
                    yield "/".join(parts).encode().decode(), Stamp.of(entry.stat())
            except FileNotFoundError:
                continue
            except OSError as error:
                problems.add(f"cannot read {entry.path!r}: {error.strerror}")
            except UnicodeEncodeError:
                problems.add(f"{entry.path!r} is left alone until it is given a name in UTF-8")


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_gone(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return error.errno in (errno.ENOENT, errno.ENOTDIR)
    return False


def _is_version(moved: Path, stamp: Stamp, sha256: str) -> bool:
    try:
        now = Stamp.of(moved.stat())._replace(changed=stamp.changed)  # a move sets this time, and on a share, more
    except FileNotFoundError:
        return True  # a link, whose target is relative to where it was
    return now == stamp or (now.size == stamp.size and _sha256(moved) == sha256)


def _rename_to_free_name(source: Path, wanted: Path) -> None:
    for stem in archived_stems(wanted.stem):
        target = wanted.with_stem(stem)
        with suppress(FileExistsError):
            target.touch(exist_ok=False)  # Takes the name, since a rename would overwrite.
            break
    try:
        source.replace(target)
    except OSError:
        target.unlink()
        raise
    sync_path(target.parent)


def _is_network_share(device: int) -> bool:
    """A share also refuses a lease whenever its server has not granted one."""
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
    return bool(re.search(rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (nfs|cifs|smb)", mounts, re.MULTILINE))
