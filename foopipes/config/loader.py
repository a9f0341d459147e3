"""Loads a config, and says everything that is wrong with it at once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from foopipes.config.arguments import ANY, Reader
from foopipes.config.changes import CODE_PATTERNS, Footprint
from foopipes.config.checks import check_project
from foopipes.config.definitions import Project
from foopipes.config.environment import Environment
from foopipes.config.fingerprint import fingerprint
from foopipes.config.nodes import ConfigError, Node, Problem, Problems, ReportedError
from foopipes.config.pipelines import PipelineReader
from foopipes.config.plugins import load_plugins
from foopipes.config.services import Services
from foopipes.config.sources import Documents, read_documents
from foopipes.config.traits import KnownPipeline
from foopipes.core.arguments import Namespaces
from foopipes.core.location import main_file
from foopipes.core.registry import Registry
from foopipes.core.secrets import Secrets


def load_project(
    config: Path,
    registry: Registry,
    secrets: Secrets,
    *,
    previous: Project | None = None,
    reread: bool = True,
    from_api: Sequence[Node] = (),
    variables: Mapping[str, str] = os.environ,
    known: Sequence[KnownPipeline] | None = None,
) -> Project:
    """Raises `ConfigError`. Services that are the same as in `previous` are the same objects.

    Without `reread`, the YAML is taken from `previous` too. Pipelines with no `id` keep the ones in `known`,
    or else in `previous`; whoever runs the project must heed `identities.doubts`.
    """
    main = previous.main if previous else main_file(config)
    folder, problems, registry = main.parent, Problems(), registry.copy()
    services = Services(registry, folder, previous.services if previous else {})
    constants: dict[str, Any] = {}
    namespaces = Namespaces(constants, variables, (), secrets)
    reader = Reader(problems, Environment(variables, folder, secrets), namespaces, services.find, fixed=True)

    footprint = Footprint(folder, CODE_PATTERNS, {}).now()
    sources = previous.documents if previous and not reread else read_documents(main, reader)
    footprint = footprint.joined(Footprint(folder, tuple(sources.includes), sources.stamps))
    if not sources.complete:
        raise ConfigError(_masked(problems, secrets), footprint)
    read_constants(sources, reader, constants)
    plugin_files = load_plugins(sources.plugins, reader, registry, folder)
    services.read(sources.services, reader)

    namespaces = replace(namespaces, stores=services.stores)
    reader = replace(reader, namespaces=namespaces, fixed=False)
    plugins = fingerprint(files=plugin_files)
    if known is None:
        known = previous.identities.known if previous else ()
    pipeline_reader = PipelineReader(reader, services, registry, folder, plugins)
    pipelines, identities = pipeline_reader.read(sources.pipelines, from_api, known)
    check_project(pipelines, services.defined, problems)
    code_files = {*plugin_files, *(file for pipeline in pipelines for file in pipeline.uses.files)}
    footprint = Footprint(folder, (), {}).now(code_files).joined(footprint)
    if problems.any_error:
        raise ConfigError(_masked(problems, secrets), footprint)
    return Project(
        main=main,
        documents=sources,
        footprint=footprint,
        namespaces=namespaces,
        services=services.defined,
        pipelines=tuple(pipelines),
        warnings=tuple(_masked(problems, secrets)),
        identities=identities,
        code=_contents(code_files),
    )


def read_constants(sources: Documents, reader: Reader, constants: dict[str, Any]) -> None:
    """Fills `constants`, which are the reader's `config`, so that each can read those before it."""
    for name, entry in sources.constants.items():
        with suppress(ReportedError):
            constants[name] = reader.value(entry.value, ANY, name)
        constants.setdefault(name, None)  # one that is wrong causes no further errors


def _contents(files: Iterable[Path]) -> dict[Path, bytes]:
    contents = {}
    for file in files:
        with suppress(OSError):  # some are watched only in case they appear
            contents[file] = file.read_bytes()
    return contents


def _masked(problems: Problems, secrets: Secrets) -> list[Problem]:
    return [replace(problem, message=secrets.mask(problem.message)) for problem in sorted(problems.found)]
