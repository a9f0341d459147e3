import click
import pytest

from foopipes.cli.run import run


def ports(monkeypatch, value):
    monkeypatch.setenv("FOOPIPES_PORT", value)
    monkeypatch.setenv("FOOPIPES_ADMIN_PORT", value)
    options = run.make_context("run", []).params
    return options["port"], options["admin_port"]


@pytest.mark.parametrize("link", ["tcp://10.0.0.1:80", "udp://[fd00::1]:53"])
def test_the_variables_that_kubernetes_sets_for_a_service_are_ignored(monkeypatch, link):
    assert ports(monkeypatch, link) == (5000, None)


def test_any_other_value_counts(monkeypatch):
    assert ports(monkeypatch, "81") == (81, 81)
    with pytest.raises(click.BadParameter):
        ports(monkeypatch, "eighty")
