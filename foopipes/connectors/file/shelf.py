"""Where a store's documents are on disk. Every call blocks.

When a key and a folder have the same name, whichever came second is `<name>%~key` or `<name>%~folder`.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from foopipes.api import Address, LimitError, file_name, is_shortened, key_of, limits, sync_path
from foopipes.connectors.file import durable

log = logging.getLogger(__name__)


def _entry(parent: Path, name: str, *, folder: bool) -> Path:
    plain, second = parent / name, parent / f"{name}%~{'folder' if folder else 'key'}"
    return second if second.exists() or (plain.is_file() if folder else plain.is_dir()) else plain


class Shelf:
    def __init__(self, root: Path, create_folders: bool) -> None:
        self._root = root
        self._create_folders = create_folders

    def put(self, address: Address, content: bytes) -> Path:
        folder, name = self._folder(address.index, address.data_type), file_name(address.key)
        durable.need_folder(folder, create=self._create_folders)
        if is_shortened(name):
            durable.replace(folder / f".{name}", address.key.encode())
            sync_path(folder)
        durable.replace(_entry(folder, name, folder=False), content)
        return folder

    def delete(self, address: Address) -> Path | None:
        folder, name = self._folder(address.index, address.data_type), file_name(address.key)
        if not folder.is_dir():
            return None
        _entry(folder, name, folder=False).unlink(missing_ok=True)
        if is_shortened(name):
            (folder / f".{name}").unlink(missing_ok=True)
        return folder

    def get(self, address: Address) -> bytes | None:
        path = _entry(self._folder(address.index, address.data_type), file_name(address.key), folder=False)
        with suppress(FileNotFoundError):
            if path.stat().st_size > limits.MAX_BODY_BYTES:
                raise LimitError(f"{path} is larger than the limit of {limits.MAX_BODY_BYTES // limits.MIB} MiB")
            return path.read_bytes()
        return None

    def keys(self, index: str, data_type: str) -> Iterator[str]:
        folder = self._folder(index, data_type)
        if not folder.is_dir():
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_file() and not entry.name.startswith("."):
                    if (key := _key(folder, entry.name.removesuffix("%~key"))) is not None:
                        yield key
                    else:
                        log.warning("%s is left out, because no key has that file name", entry.path)

    def _folder(self, index: str, data_type: str) -> Path:
        folder = self._root
        for name in filter(None, (index, data_type)):
            folder = _entry(folder, file_name(name), folder=True)
        return folder


def _key(folder: Path, name: str) -> str | None:
    with suppress(FileNotFoundError, UnicodeError):
        if is_shortened(name):
            return (folder / f".{name}").read_bytes().decode()
        return key_of(name)
    return None
