"""Reading only a part of a config, for the commands that must work while the rest is half written."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foopipes.config.arguments import Reader
from foopipes.config.environment import Environment
from foopipes.config.nodes import Problems
from foopipes.config.services import Services
from foopipes.core.arguments import Namespaces
from foopipes.core.errors import ArgumentError
from foopipes.core.location import main_file
from foopipes.core.registry import Registry
from foopipes.core.secrets import Secrets


def optional_main_file(config: Path | None) -> Path | None:
    """A config that was named must exist. The one in the current folder need not."""
    try:
        return main_file(config or Path())
    except ArgumentError:
        if config:
            raise
        return None


def bare_reader(folder: Path, registry: Registry, constants: Mapping[str, Any]) -> Reader:
    """A reader that knows the environment and these constants, and no services."""
    secrets = Secrets()
    environment, namespaces = Environment(os.environ, folder, secrets), Namespaces(constants, os.environ, (), secrets)
    return Reader(Problems(), environment, namespaces, Services(registry, folder, {}).find, fixed=True)
