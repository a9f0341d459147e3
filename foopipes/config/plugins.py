"""Finds and imports the entries of `plugins`."""

import sys
import traceback
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from foopipes.binding import FileName, FolderName
from foopipes.config.arguments import Reader
from foopipes.config.fingerprint import fingerprint
from foopipes.config.nodes import Node, ReportedError, Table
from foopipes.core.arguments import Arguments
from foopipes.core.errors import FoopipesError
from foopipes.core.registry import Registry
from foopipes.core.suggest import did_you_mean

ENTRY_POINTS = "foopipes.plugins"
_SHIPPED = "foopipes.plugins"


class PluginFile(Arguments):
    """An entry of `plugins` that names a file."""

    filename: FileName
    """A Python file."""
    path: FolderName = ""
    """Its folder."""


def load_plugins(entries: Iterable[Node], reader: Reader, registry: Registry, folder: Path) -> set[Path]:
    """Adds what they declare to the registry, and gives the files that were read."""
    files = set()
    for node in entries:
        with suppress(ReportedError):
            try:
                if isinstance(node, Table):
                    named = replace(reader, fixed=True).group(PluginFile, node.entries, node.position, "a plugin").fixed
                    name, file = None, folder / named.path / named.filename
                else:
                    name = reader.text(node, "plugins")
                    file = folder / "plugins" / f"{name}.py"
                if name is None or file.is_file():
                    files.add(file)
                    _register(_import_file(file), registry)
                else:
                    _load_installed(name, registry, folder)
            except (FoopipesError, OSError) as error:
                reader.problems.fail(node.position, str(error))
    return files


def _register(plugin: object, registry: Registry) -> None:
    if isinstance(plugin, type):
        registry.add(plugin)
    elif not isinstance(plugin, ModuleType) or not registry.add_module(plugin):
        raise FoopipesError("the plugin declares no task and no service")


def _load_installed(name: str, registry: Registry, folder: Path) -> None:
    key = name.lower()
    if (key in registry.services or key in registry.tasks) and not registry.gives_way(name):
        return  # built in, such as Elasticsearch
    from importlib.metadata import EntryPoint, entry_points  # slow to import, and seldom needed

    shipped = (EntryPoint(each, f"{_SHIPPED}.{each}", ENTRY_POINTS) for each in ("regexp", "smtp"))
    installed = {point.name.lower(): point for point in (*shipped, *entry_points(group=ENTRY_POINTS))}
    if key not in installed:
        known = [*installed, *registry.services, *(file.stem for file in folder.glob("plugins/*.py"))]
        raise FoopipesError(
            f"unknown plugin {name!r}: there is no plugins/{name}.py, and no installed package "
            f"offers it{did_you_mean(name, known)}"
        )
    try:
        plugin = installed[key].load()
    except Exception as error:
        raise FoopipesError(f"the plugin {name!r} cannot be imported: {error!r}") from None
    _register(plugin, registry)


def _import_file(file: Path) -> ModuleType:
    """An unchanged file is imported once, so that a reload keeps its services."""
    if file.suffix.lower() != ".py":
        raise FoopipesError(f"a plugin is a Python file, and {file.name} is none")
    if not file.is_file():
        raise FoopipesError(f"the plugin file {file} does not exist")
    name = f"foopipes_plugin_{file.stem}_{fingerprint(str(file), files=[file])[:12]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(file)
        try:
            exec(compile(file.read_bytes(), file, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
            line = lines[-1] if lines else getattr(error, "lineno", 1)
            raise FoopipesError(f"{file.name}, line {line}: {type(error).__name__}: {error}") from None
    return sys.modules[name]
