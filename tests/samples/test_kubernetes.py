import re

import kubernetes_validate
import pytest
import yaml

from tests.support.examples import ROOT

SAMPLE = ROOT / "samples/kubernetes"
RESOURCES = list(yaml.safe_load_all((SAMPLE / "resources.yaml").read_text()))


def check(resource):
    kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


def test_the_manifests_fit_the_schemas_and_a_typo_would_not():
    for resource in RESOURCES:
        check(resource)
    with pytest.raises(kubernetes_validate.ValidationError):
        check(RESOURCES[0] | {"spec": RESOURCES[0]["spec"] | {"replica": 1}})


def test_its_probes_and_alerts_ask_for_what_the_daemon_has(project):
    [container] = RESOURCES[0]["spec"]["template"]["spec"]["containers"]
    project.env |= {each["name"]: each["value"] for each in container["env"]}
    project.config((SAMPLE / "foopipes.yml").read_text())
    daemon = project.start()
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert daemon.get(container[probe]["httpGet"]["path"]).status == 200
    asked = set(re.findall(r"foopipes_\w+", (SAMPLE / "alerts.yml").read_text()))
    assert asked
    assert asked <= set(re.findall(r"# TYPE (\w+)", daemon.get("/metrics").body.decode()))
