"""Finds a config's test files, and checks all their cases before any runs."""

from contextlib import suppress
from pathlib import Path

from foopipes.config.loader import load_project
from foopipes.config.nodes import ConfigError, Problems
from foopipes.core.errors import ArgumentError
from foopipes.core.location import MAIN_FILES, main_file
from foopipes.core.secrets import Secrets
from foopipes.testing.runner.format import Case, CaseFile
from foopipes.testing.runner.offline import offline
from foopipes.testing.runner.reading import read_cases
from foopipes.testing.runner.registry import StandIns
from foopipes.testing.runner.targets import NameChecker
from foopipes.testing.runner.trial import Trial

_ENDINGS = (".test.yml", ".test.yaml")
_FOLDER = "tests"


def load_trials(path: Path, only: str = "") -> list[Trial]:
    """`path` is a config, its folder or one test file. `only` is a part of a case's name. Raises `ArgumentError`."""
    main, files = _find(path.absolute())
    problems, trials = Problems(), []
    for file in filter(None, [read_cases(file, problems) for file in files]):
        for case in file.cases:
            if only.lower() in case.name.lower():
                with suppress(ConfigError):
                    trials.append(_load(main, file, case, problems))
    if problems.any_error:
        raise ConfigError(problem for problem in problems.found if not problem.warning)
    if not trials:
        raise ArgumentError(f"no case has {only!r} in its name")
    return trials


def _find(path: Path) -> tuple[Path, list[Path]]:
    if path.name.endswith(_ENDINGS):
        beside = path.parent.name != _FOLDER or any((path.parent / name).exists() for name in MAIN_FILES)
        return main_file(path.parent if beside else path.parent.parent), [path]
    main = main_file(path)
    found = [file for pattern in ("*", f"{_FOLDER}/*") for file in sorted(main.parent.glob(pattern))]
    if files := [file for file in found if file.name.endswith(_ENDINGS) and not file.name.startswith(".")]:
        return main, files
    raise ArgumentError(f"there is no *.test.yml in {main.parent} or its folder {_FOLDER}, so nothing was tested")


class _NotedSecrets(Secrets):
    def __init__(self) -> None:
        super().__init__()
        self.added: set[str] = set()

    def add(self, value: str, *, passing: bool = False) -> None:
        self.added.add(value)
        super().add(value, passing=passing)


def _load(main: Path, file: CaseFile, case: Case, problems: Problems) -> Trial:
    registry, secrets = StandIns([answer.task for answer in case.given.tasks]), _NotedSecrets()
    variables = {**file.env, **case.env}
    try:
        with offline():
            project = load_project(main, registry, secrets, variables=variables)
    except ConfigError as refused:
        for problem in refused.problems:
            if not problem.warning:
                hint = "; give it under `env` in the test file" if problem.message.endswith(" is not set") else ""
                problems.error(problem.position, problem.message + hint)
        raise
    NameChecker(project, registry, problems).check(file, case)
    hidden = Secrets()
    for value in secrets.added - set(variables.values()):
        hidden.add(value)
    return Trial(file, case, project, hidden)
