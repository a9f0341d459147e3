"""The command line."""

import gc
import importlib
import sys
from typing import Any

import click

from foopipes.cli.output import printable
from foopipes.core import admin_token
from foopipes.core.errors import ArgumentError, FoopipesError

# The module of each command. It is imported only when the command runs, to keep the start fast.
COMMANDS = {
    "run": "run",
    "validate": "run",
    "publish": "messages",
    "invoke": "messages",
    "eval": "evaluate",
    "dead": "dead",
    "runs": "runs",
    "trace": "trace",
    "queues": "queues",
    "backup": "backup",
    "restore": "backup",
    "migrate": "migrate",
    "tap": "live",
    "console": "live",
    "test": "test",
    "init": "init",
    "schema": "schema",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"foopipes.cli.{COMMANDS[cmd_name]}")
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        # More objects than a start or the runs in flight hold, so that the collector does not scan live ones in vain.
        gc.set_threshold(200_000)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (FoopipesError, OSError) as error:
            click.echo(printable(str(error) if hasattr(error, "problems") else f"foopipes: {error}"), err=True)
            sys.exit(2 if isinstance(error, ArgumentError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="foopipes")
def main() -> None:
    """Runs when / from / do / to pipelines on a durable queue.

    Options are also environment variables: --data-dir is FOOPIPES_DATA_DIR.
    """
    admin_token.withhold()
