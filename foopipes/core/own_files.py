"""The files that steer the daemon. No name from a message may reach them: a saved config or script runs at once."""

import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from foopipes.core.errors import TaskError
from foopipes.core.item import EMPTY
from foopipes.core.location import MAIN_FILES

_CODE = r".*(?:\.(?:py[cw]?|pth|[cm]?js|node|so)|/package\.json)"
_CODE_FOLDERS = ("modules", "plugins", "node_modules")
_SCRIPT_OR_SETTINGS = re.compile(
    r"\.(?:(?:ba|da|z|k|c|fi)?sh|py[cwz]?|[cm]?[jt]s|rb|p[lm]|php|lua|tcl|r|jl|go|java|jar|groovy|exs?|ps1|bat|cmd|vbs"
    r"|awk|sed|jq|sql|xslt?|mk|so|wasm|env|conf|config|cfg|cnf|ini|toml|properties|pem|key|crt)\Z",
    re.IGNORECASE,
)
# By device: whether it shows every file as executable, as many Windows shares do.
_all_executable: dict[int, bool] = {}


def _spellings(path: Path) -> set[str]:
    return {os.path.normpath(path), os.path.realpath(path)}


def _glob_pattern(glob: str) -> str:
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*"}
    parts = re.split(r"(\*\*/?|\*|\?|\[[^]]+\])", glob)
    return "".join(wildcards.get(part, "[^/]") if n % 2 else re.escape(part) for n, part in enumerate(parts))


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for pattern in patterns) or "(?!)", re.IGNORECASE | re.DOTALL)


def _is_executable(path: Path) -> bool:
    try:
        status = path.stat()
    except OSError:  # the write will say why
        return False
    if not (stat.S_ISREG(status.st_mode) and status.st_mode & 0o111):
        return False
    if status.st_dev not in _all_executable:
        with suppress(OSError), NamedTemporaryFile(dir=path.parent, prefix=".", suffix=".tmp") as new:
            _all_executable[status.st_dev] = bool(os.fstat(new.fileno()).st_mode & 0o111)
    return not _all_executable.get(status.st_dev)


class OwnFiles:
    def __init__(
        self,
        folder: Path,
        data: Path,
        sources: Iterable[Path] = (),
        includes: Iterable[str] = (),
        *,
        used: Iterable[Path] = (),
        arguments: Iterable[Path] = (),
        written_keys: Collection[tuple[str, str, str]] = (),
        watched: Mapping[str, Path] = EMPTY,
        watched_remotely: Mapping[str, tuple[Any, str]] = EMPTY,
    ) -> None:
        """`used` are the commands and secrets, which only a name that is written out may change."""
        self.written_keys = written_keys
        """The index, data type and key of each document that the config changes by a name that is written out."""
        self.watched = watched
        """Each filewatcher's folder, by the service's name."""
        self.watched_remotely = watched_remotely
        """Likewise, the file service and the folder in it."""
        self._used = {name.casefold() for file in used for name in _spellings(file)}
        self._arguments = {name.casefold() for file in arguments for name in _spellings(file)}
        self._folder = folder.resolve()
        apart = not folder.resolve().is_relative_to(data.resolve())
        private = [f"{re.escape(name)}/.*" for name in _spellings(data)] if apart else []
        in_data = [path for path in watched.values() if data.resolve() in path.resolve().parents]
        self._watched_in_data = _any_of(f"{re.escape(name)}/.*" for path in in_data for name in _spellings(path))
        files = [*sources, *(folder / name for name in MAIN_FILES)]
        code = [*(folder / name for name in _CODE_FOLDERS), Path(sys.prefix) / "lib"]
        self._unreadable = _any_of(private)
        self._unwritable = _any_of(
            [
                *private,
                *(re.escape(name) for file in files for name in _spellings(file)),
                *(f"{re.escape(name)}/{_CODE}" for path in code for name in _spellings(path)),
                *(_glob_pattern(os.path.normpath(folder / glob)) for glob in includes),
            ]
        )
        self.check_writing = lru_cache(maxsize=256)(self._check_writing)

    def check_reading(self, path: str) -> None:
        if self._unreadable.fullmatch(plain := os.path.normpath(path)) and not self._watched_in_data.fullmatch(plain):
            raise TaskError(f"{path} is in the data folder, which pipelines may not read")

    def _check_writing(self, path: str) -> None:
        if self._unwritable.fullmatch(os.path.normpath(path)):
            raise TaskError(f"{path} is part of the daemon's own config, code or data, which pipelines may not write")

    def check_bound_writing(self, path: str, written_folder: str, has_written_extension: bool) -> None:
        """For a name that comes in part from a message, below a folder that does not. It blocks."""
        real, folder = Path(os.path.realpath(path)), Path(os.path.realpath(written_folder))
        self._check_writing(str(real))
        named, spellings = {*Path(path).parts, *folder.parts}, {name.casefold() for name in _spellings(Path(path))}
        # A step that writes out both a folder and an extension says which data files are its to make.
        is_output = (
            has_written_extension
            and real.is_relative_to(folder)
            and not self._folder.is_relative_to(folder)
            and not any(map(_SCRIPT_OR_SETTINGS.search, spellings))
        )
        if any(part.startswith(".") and part not in named for part in real.parts):
            reason = "a link to a hidden file or folder"
        elif spellings & self._used or (spellings & self._arguments and not is_output):
            reason = "a file that the config uses as a command, argument or secret"
        elif _is_executable(real):
            reason = "executable"
        else:
            return
        raise TaskError(f"{path} is {reason}, which a name with a binding may not write")
