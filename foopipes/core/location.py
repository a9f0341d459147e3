"""Where a project's files are."""

from pathlib import Path

from foopipes.core.errors import ArgumentError

MAIN_FILES = ("foopipes.yml", "foopipes.yaml", "foopipes.json")
DATA_FOLDER = ".foopipes"


def main_file(config: Path) -> Path:
    """Symlinks are kept, since a Kubernetes ConfigMap changes where they point."""
    config = config.absolute()
    if config.is_file():
        return config
    if not config.is_dir():
        raise ArgumentError(f"there is no config at {config}")
    found = [config / name for name in MAIN_FILES if (config / name).is_file()]
    if not found:
        raise ArgumentError(f"{config} holds no foopipes.yml, .yaml or .json; `foopipes init` makes one")
    if len(found) > 1:
        raise ArgumentError(f"{config} holds both {found[0].name} and {found[1].name}; name the one to use")
    return found[0]


def optional_path(folder: Path, written: str | None) -> Path | None:
    """The path of an optional file, from the config's folder. It may be written with backslashes."""
    return folder / written.replace("\\", "/") if written else None
