import json
import re
from pathlib import Path

import pytest
import yaml

from tests.support.examples import ROOT

RECIPES = dict(re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", (ROOT / "docs/cookbook.md").read_text(), re.MULTILINE))
CASES = yaml.safe_load(Path(__file__).with_name("cookbook.yml").read_text())


@pytest.mark.parametrize("title", RECIPES)
@pytest.mark.slow
def test_a_recipe_does_what_it_says(project, title):
    for name, text in re.findall(r"```yaml\n(?:# (\S+\.yml)\n)?(.*?)```", RECIPES[title], re.DOTALL):
        project.write(name or "foopipes.yml", text)
    project.write("recipe.test.yml", json.dumps({"cases": [{"name": title, **CASES[title]}]}))
    assert "warning" not in project.cli("validate").stderr
    assert "1 passed" in project.cli("test").stdout
