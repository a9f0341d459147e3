"""Which constants something reads, so that editing one leaves the rest of the config running."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from foopipes.core.arguments import Namespaces

_BINDING = re.compile(rb"#\{+\s*(?:config:(?:([\w-]+)[.\[|?:}])?|=.*\bconfig\b)")


def take_constants_read(namespaces: Namespaces) -> list[tuple[str, Any]]:
    """The constants that were read since the last call, with their values."""
    read = [(name, namespaces.config[name]) for name in sorted(namespaces.constants_read)]
    namespaces.constants_read.clear()
    return read


def note_bindings_in_code(files: Iterable[Path], namespaces: Namespaces) -> None:
    """A module or plugin hands its bindings over only when it runs, so they are looked for in its text."""
    for file in files if namespaces.config else ():
        with suppress(OSError):  # a missing file is reported by whatever needs it
            names = [name.decode() for name in _BINDING.findall(file.read_bytes())]
            namespaces.reads_constants(names if all(names) else None)
