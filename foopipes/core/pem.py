"""An argument that holds a key or a certificate, or names the file that does."""

from pathlib import Path

from foopipes.core.errors import TaskError
from foopipes.core.secrets import Secrets

_START = "-----BEGIN"
# Anything longer is a key that lost its first line, and must not be shown.
_LONGEST_SHOWN_NAME = 100


class Pem:
    def __init__(self, argument: str, written: str, folder: Path) -> None:
        self.argument = argument
        self._written = written
        self.file = None if _START in written else folder / written.replace("\\", "/")

    def read(self) -> str:
        """Raises `TaskError`."""
        if self.file is None:
            return self._written
        try:
            return self.file.read_text("utf-8-sig", errors="replace")
        except OSError as error:
            name = self._written if len(self._written) <= _LONGEST_SHOWN_NAME else "it as a file"
            raise TaskError(f"{self.argument} is not PEM text; cannot read {name}: {error.strerror}") from None

    def version(self) -> object:
        """Changes when the file is replaced."""
        try:
            return self.file and (status := self.file.stat()) and (status.st_ino, status.st_mtime_ns)
        except OSError:
            return None

    def mask(self, secrets: Secrets) -> None:
        if self.file is None:
            for line in unescaped(self._written).splitlines():
                if "-----" not in line:
                    secrets.add(line.strip())


def unescaped(text: str) -> str:
    r"""A key that was copied from JSON into a variable has `\n` for each line break."""
    return text.replace("\\n", "\n")
