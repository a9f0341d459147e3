"""The arguments that name a file."""

import posixpath
import re
from typing import Annotated, Any

from foopipes.api import (
    BOUND,
    ArgumentError,
    Arguments,
    BindingError,
    BoundName,
    DefaultService,
    Files,
    Setup,
    UncheckedFileName,
    UncheckedFolderName,
)

_EXTENSION = re.compile(r"(?:\.(csv|xlsx|xml))?(\.gz)?\Z", re.IGNORECASE)


class FileArguments(Arguments):
    filename: UncheckedFileName
    """The file's name, which may start with folders."""
    path: UncheckedFolderName = ""
    """The folder that holds it, from the service's folder."""
    service: Annotated[Files, DefaultService("file")]
    """The file service whose folder to start from."""

    def _name(self) -> str:
        path, filename = self.path, self.filename
        if not path or filename.startswith("/"):
            return filename
        name = posixpath.join(path, filename)
        has_extension = filename.has_written_extension if isinstance(filename, BoundName) else "." in filename
        if isinstance(path, BoundName):
            return BoundName(name, path.folder, path.refusal or _refusal(filename), has_extension)
        if isinstance(filename, BoundName):
            return BoundName(name, posixpath.join(path, filename.folder), filename.refusal, has_extension)
        return name


def _refusal(name: str) -> str | None:
    return name.refusal if isinstance(name, BoundName) else None


def checked(name: str) -> str:
    if isinstance(name, BoundName) and name.refusal:
        raise BindingError(name.refusal)
    return name


def by_extension(name: str) -> tuple[Any, bool]:
    """The format, if any, and whether it is gzip. An extension that came from a message is ignored."""
    if isinstance(name, BoundName) and not name.has_written_extension:
        return None, False
    found = _EXTENSION.search(name[-len(".xlsx.gz") :])
    assert found
    return found[1] and found[1].lower(), bool(found[2])


def check_sheet(setup: Setup, format: str) -> None:
    if setup.given("sheet") and format not in ("xlsx", BOUND):
        raise ArgumentError("`sheet` needs `format: xlsx`", "sheet")
