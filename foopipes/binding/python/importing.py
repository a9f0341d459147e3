"""Imports users' modules from their own folders, and again when they have changed."""

import ast
import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

from msgspec import Struct

from foopipes.binding.python.failures import describe
from foopipes.core.errors import ArgumentError
from foopipes.core.ids import stable_id
from foopipes.core.suggest import did_you_mean


class _ImportedFile(Struct, frozen=True):
    package: str
    """The top-level name that it was imported under."""
    content: bytes
    imports: set[str]


# These are global because `sys.path` and `sys.modules`, which they describe, are global too.
_sources: dict[str, _ImportedFile] = {}
_folders: dict[str, Path] = {}
"""The entries that were added to `sys.path`, each with the project that it is for."""


def is_users_file(file: str) -> bool:
    return file in _sources


def imported_names(tree: ast.AST) -> set[str]:
    names: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {_top(name) for name in names}


class Importer:
    """Imports for one step, at load."""

    def __init__(self, project: Path, folders: Sequence[Path], watch: Callable[[Path], None]) -> None:
        self._folders, self._watch = [str(folder.absolute()) for folder in folders], watch
        _forget_other_projects(project)
        _forget(_with_importers({source.package for file, source in _sources.items() if _changed(file, source)}))
        if _finder not in sys.path_hooks:
            sys.path_hooks.insert(0, _finder)
        for folder in self._folders:
            if folder not in _folders:
                _folders[folder] = project
                sys.path_importer_cache.pop(folder, None)
                sys.path.append(folder)  # Last, so that a modules/csv.py cannot replace what the daemon imports.
        importlib.invalidate_caches()

    def load(self, name: str) -> ModuleType:
        """Raises `ArgumentError`."""
        try:
            full_name = self._package_for(_top(name)) + name
            try:
                return importlib.import_module(full_name)
            finally:
                self.watch_imports([_top(full_name)])
        except (Exception, SystemExit) as error:
            problem = describe(error, is_users_file)
            if isinstance(error, ModuleNotFoundError) and error.name:
                problem += did_you_mean(error.name, self._known_names())
            raise ArgumentError(f"cannot import {name}: {problem}") from None

    def watch_imports(self, packages: Iterable[str]) -> None:
        """Watches the user's files behind these top-level names, and all that those import."""
        waiting, seen = set(packages), set()
        while waiting:
            seen.add(package := waiting.pop())
            if origin := self._own_file(package):
                self._watch(Path(origin))
            for file, source in list(_sources.items()):
                if source.package == package:
                    self._watch(Path(file))
                    waiting |= source.imports - seen

    def _own_file(self, package: str) -> str | None:
        spec = machinery.PathFinder.find_spec(package, self._folders)
        return spec.origin if spec else None

    def _package_for(self, name: str) -> str:
        """A prefix that gives the user's file a name of its own, where its plain name is another module's."""
        own, usual = self._own_file(name), None
        with suppress(ValueError):
            usual = spec.origin if (spec := importlib.util.find_spec(name)) else None
        if own is None and usual in _sources:
            raise ModuleNotFoundError(f"{usual} is not in this step's references")
        if own is None or own == usual:
            return ""
        spec = machinery.ModuleSpec(f"foopipes_{stable_id(own)}", None, is_package=True)
        spec.submodule_search_locations = self._folders
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
        return f"{spec.name}."

    def _known_names(self) -> list[str]:
        return [*sys.stdlib_module_names, *(module.name for module in pkgutil.iter_modules(self._folders))]


class _Loader(machinery.SourceFileLoader):
    """Keeps no bytecode, whose time stamp misses an edit within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        content, imports = self.get_data(self.path), set[str]()
        _sources[self.path] = _ImportedFile(_top(fullname), content, imports)
        tree = ast.parse(content, self.path)
        imports |= imported_names(tree)
        return compile(tree, self.path, "exec", dont_inherit=True)


def _finder(entry: str) -> machinery.FileFinder:
    path = Path(entry)
    packages = (path.relative_to(folder).parts for folder in _folders if path.is_relative_to(folder))
    if not any(all(part.isidentifier() for part in parts) for parts in packages):  # Not a .venv that lies inside.
        raise ImportError
    return machinery.FileFinder(
        entry, (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_Loader, machinery.SOURCE_SUFFIXES)
    )


def _top(name: str) -> str:
    return name.partition(".")[0]


def _changed(file: str, source: _ImportedFile) -> bool:
    try:
        return Path(file).read_bytes() != source.content
    except OSError:
        return True


def _with_importers(packages: set[str]) -> set[str]:
    while more := {source.package for source in _sources.values() if source.imports & packages} - packages:
        packages |= more
    return packages


def _forget(packages: set[str]) -> None:
    if packages:
        for name in [name for name in list(sys.modules) if _top(name) in packages]:
            del sys.modules[name]
        for file in [file for file, source in _sources.items() if source.package in packages]:
            del _sources[file]


def _forget_other_projects(project: Path) -> None:
    if any(owner != project for owner in _folders.values()):
        _forget({source.package for source in _sources.values()})
        for folder in _folders.keys() & sys.path:
            sys.path.remove(folder)
        _folders.clear()
