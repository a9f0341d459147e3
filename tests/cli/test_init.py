import json
import re

import jsonschema
import pytest
import yaml


@pytest.mark.slow
def test_the_starter_passes_its_tests_and_runs(project):
    project.cli("init")
    assert "2 passed" in project.cli("test").stdout
    project.publish("order", {"id": 7, "total": 250})
    project.run_until_idle()
    assert project.lines("out/large-orders.jsonl") == [{"order": 7, "total": 250}]
    assert ".foopipes/" in (project.path / ".gitignore").read_text().split()


@pytest.mark.slow
def test_each_file_names_a_schema_beside_it_that_takes_the_file_and_finds_a_typo(project):
    project.cli("init", "new/shop")
    for name, key in ("foopipes.yml", "when:"), ("foopipes.test.yml", "files:"):
        text = (project.path / "new/shop" / name).read_text()
        named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", text)[1]
        schema = json.loads((project.path / "new/shop" / named).read_text())
        jsonschema.validate(yaml.safe_load(text), schema)
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(text.replace(key, f"z{key}")), schema)


def test_a_folder_that_has_a_config_is_left_untouched(project):
    project.write("foopipes.json", "{}")
    assert "already exists" in project.cli("init", code=1).stderr
    assert [file.name for file in project.path.iterdir()] == ["foopipes.json"]


def test_an_existing_gitignore_is_kept(project):
    project.write(".gitignore", "mine\n")
    assert "see that it lists .foopipes/" in project.cli("init").stdout
    assert (project.path / ".gitignore").read_text() == "mine\n"
