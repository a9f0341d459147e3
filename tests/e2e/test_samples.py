import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from foopipes import daemon
from foopipes.config.loader import load_project
from foopipes.config.nodes import ConfigError
from foopipes.config.schema import group_schema
from foopipes.core.secrets import Secrets
from foopipes.testing.runner.format import CaseFile
from tests.support.node import needs_node

ROOT = Path(__file__).parents[2]
FOLDERS = [ROOT / "config", *sorted(folder for folder in (ROOT / "samples").iterdir() if folder.is_dir())]
every_sample = pytest.mark.parametrize(
    "folder", [pytest.param(f, id=f.name, marks=[needs_node] if any(f.glob("modules/*.js")) else []) for f in FOLDERS]
)


@every_sample
@pytest.mark.slow
def test_a_sample_passes_its_own_tests(project, folder):
    assert re.search(r"^[1-9]\d* passed, 0 failed$", project.cli("test", str(folder)).stdout, re.MULTILINE)


@every_sample
def test_a_sample_needs_no_variable_but_the_secrets_that_its_first_lines_name(folder):
    try:
        load_project(folder, daemon.built_ins(), Secrets(), variables={})
    except ConfigError as refused:
        heading = "".join((folder / "foopipes.yml").read_text().splitlines()[:3])
        for problem in refused.problems:
            unset = re.search(r"variable (\w*(?:TOKEN|SECRET|WEBHOOK)) is not set$", problem.message)
            assert unset and f"{unset[1]}=" in heading, problem


@every_sample
@pytest.mark.slow
def test_a_samples_tests_fit_their_schema(folder):
    for file in folder.glob("*.test.yml"):
        jsonschema.validate(yaml.safe_load(file.read_text()), group_schema(CaseFile))
