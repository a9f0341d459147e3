"""The stored form of the ids that pipelines were given.

It is a file of its own in the data folder, so that `validate` can read it while a daemon holds the database.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from foopipes.config.traits import KnownPipeline
from foopipes.core.errors import FoopipesError
from foopipes.core.files import sync_path

FILE_NAME = "pipeline-ids.json"
FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    v: int


class _Stored(_Versioned):
    pipelines: tuple[KnownPipeline, ...]


def to_stored(known: Sequence[KnownPipeline]) -> Any:
    return msgspec.to_builtins(_Stored(FORMAT_VERSION, tuple(known)), order="deterministic")


def from_stored(value: Any, where: object) -> tuple[KnownPipeline, ...]:
    try:
        if (version := msgspec.convert(value, _Versioned).v) > FORMAT_VERSION:
            raise FoopipesError(f"{where} has version {version}, from a newer Foopipes")
        return msgspec.convert(value, _Stored).pipelines
    except msgspec.ValidationError as error:
        raise _damaged(where, error) from None


def read_known(data_folder: Path) -> tuple[KnownPipeline, ...] | None:
    """None if the folder has no record."""
    file = data_folder / FILE_NAME
    try:
        return from_stored(msgspec.json.decode(file.read_bytes()), file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise FoopipesError(f"cannot read {file}: {error.strerror}") from None
    except ValueError as error:
        raise _damaged(file, error) from None


def write_known(data_folder: Path, known: Sequence[KnownPipeline]) -> None:
    """Returns once durable. It blocks, and raises `OSError`."""
    draft = data_folder / f".{FILE_NAME}"
    draft.write_bytes(msgspec.json.encode(to_stored(known)) + b"\n")
    sync_path(draft)
    draft.replace(data_folder / FILE_NAME)
    sync_path(data_folder)


def _damaged(where: object, cause: Exception) -> FoopipesError:
    return FoopipesError(f"{where} is damaged ({cause}); restore it, or remove it to have the ids worked out anew")
