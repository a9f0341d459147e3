"""FOOPIPES_ADMIN_TOKEN, which is taken out of the environment so that no child process inherits it."""

import os
from collections import ChainMap
from collections.abc import Mapping

NAME = "FOOPIPES_ADMIN_TOKEN"

_withheld: dict[str, str] = {}

variables: Mapping[str, str] = ChainMap(os.environ, _withheld)
"""The environment with the token, which a config may still name."""


def withhold() -> None:
    if NAME in os.environ:
        _withheld[NAME] = os.environ.pop(NAME)
