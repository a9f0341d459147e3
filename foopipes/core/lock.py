"""One process owns a data folder. Others find it through `admin.json`."""

import fcntl
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from foopipes.core.errors import FoopipesError

Owner = Literal["daemon", "command"]

ADMIN_FILE = "admin.json"


class FolderLock:
    """The system releases it when the process ends, however it ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            if not folder.is_dir():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / ".gitignore").write_text("*\n")
            self._file = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise FoopipesError(f"cannot use the data folder {folder}: {error.strerror}; see --data-dir") from None
        self._held = False

    def try_acquire(self, owner: Owner) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._held = True
        self.withdraw()  # a killed daemon leaves its file behind
        os.pwrite(self._file, f"{owner} {os.getpid()}".ljust(31).encode() + b"\n", 0)
        return True

    @property
    def holder(self) -> tuple[str, str]:
        """The kind of owner, and its process id."""
        owner, _, pid = os.pread(self._file, 32, 0).decode(errors="replace").strip().partition(" ")
        return owner, pid

    def announce(self, contact: dict[str, str | None]) -> None:
        if contact == self.contact():
            return
        draft = self.folder / f".{ADMIN_FILE}"
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as stream:
            json.dump(contact, stream)
        draft.replace(self.folder / ADMIN_FILE)

    def withdraw(self) -> None:
        with suppress(FileNotFoundError):
            # A folder that was removed and made again may belong to another process by now.
            if os.path.samestat(os.fstat(self._file), (self.folder / "lock").stat()):
                (self.folder / ADMIN_FILE).unlink()

    def contact(self) -> dict[str, str] | None:
        """How to reach the daemon, once it has said so."""
        try:
            contact: dict[str, str] = json.loads((self.folder / ADMIN_FILE).read_bytes())
        except FileNotFoundError:
            return None
        return contact

    def close(self) -> None:
        if self._held:
            self.withdraw()
        os.close(self._file)
