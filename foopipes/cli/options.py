"""Options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from foopipes.core.location import DATA_FOLDER, main_file
from foopipes.core.quantities import parse_duration

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)


class _Option(click.Option):
    def resolve_envvar_value(self, ctx: click.Context) -> str | None:
        """For a Service named `foopipes`, Kubernetes sets FOOPIPES_PORT=tcp://10.0.0.1:80 in every pod."""
        value = super().resolve_envvar_value(ctx)
        return None if value and value.startswith(("tcp://", "udp://", "sctp://")) else value


def option(name: str, *more: str, **settings: Any) -> Callable[[F], F]:
    return click.option(name, *more, cls=_Option, envvar="FOOPIPES_" + name[2:].upper().replace("-", "_"), **settings)


config_argument = click.argument("config", type=PATH, default=".", envvar="FOOPIPES_CONFIG")
data_dir_option = option("--data-dir", type=PATH, help=f"The data folder.  [default: {DATA_FOLDER} beside the config]")
json_option = option("--json", "as_json", is_flag=True, help="Print JSON.")
ql_option = option("--ql", metavar="RSQL", help="Only those that fit this filter.")


def project_options(command: F) -> F:
    return option("--config", type=PATH, default=".", help="The config file or its folder.")(data_dir_option(command))


def data_folder(config: Path, data_dir: Path | None) -> Path:
    return data_dir.absolute() if data_dir else main_file(config).parent / DATA_FOLDER


def seconds_or_number(written: str) -> float:
    """Parses a duration, and takes a bare number as seconds."""
    return parse_duration(f"{written}s" if written.replace(".", "").isdigit() else written)
