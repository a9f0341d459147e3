"""`foopipes backup` and `foopipes restore`."""

from contextlib import closing
from pathlib import Path

import click

from foopipes import backup as backups
from foopipes.cli.client import daemon_or_lock
from foopipes.cli.options import PATH, data_folder, project_options
from foopipes.core.errors import FoopipesError
from foopipes.core.lock import FolderLock


@click.command()
@click.argument("file", type=PATH)
@project_options
def backup(file: Path, config: Path, data_dir: Path | None) -> None:
    """Copy the data folder to FILE, as it is at one moment. A daemon may be running."""
    if not (folder := data_folder(config, data_dir)).is_dir():
        raise FoopipesError(f"there is no data folder {folder}; see --data-dir")
    if file.is_dir() or not file.absolute().parent.is_dir():
        raise FoopipesError(f"{file} must be a file in a folder that exists")
    if file.exists() and not backups.is_backup(file):
        raise FoopipesError(f"{file} exists and is no backup, so it is left alone")
    with closing(FolderLock(folder)) as lock:
        if client := daemon_or_lock(lock):
            with client.open("GET", "backup") as response:
                backups.write_backup(file, folder, response, response.length)
        else:
            backups.back_up_stopped(file, folder)
    click.echo(f"{folder} is backed up in {file} ({file.stat().st_size:,} bytes)")


@click.command()
@click.argument("file", type=PATH)
@project_options
def restore(file: Path, config: Path, data_dir: Path | None) -> None:
    """Put the backup in FILE into an empty data folder."""
    with closing(FolderLock(data_folder(config, data_dir))) as lock:
        if not lock.try_acquire("command"):
            raise FoopipesError(f"the data folder {lock.folder} is in use by process {lock.holder[1]}")
        time = backups.restore(file, lock.folder)
    click.echo(f"{lock.folder} is now as it was at {time}")
