import pytest

from foopipes.api import ArgumentError
from foopipes.connectors.elasticsearch import Elasticsearch, TermMapping
from foopipes.connectors.elasticsearch.endpoint import Endpoint

URL = "https://search.example:9200"


@pytest.mark.parametrize(
    ("written", "used"),
    [
        ("http://search.example", "http://search.example:80"),
        ("HTTPS://search.example/es/\n", "https://search.example:443/es"),
        ("http://ann:hunter2@[::1]:9200/", "http://[::1]:9200"),
    ],
)
def test_a_url_gets_a_port_and_loses_its_credentials(written, used):
    assert Endpoint.parse(written, None, None, None).url == used


def test_empty_credentials_are_none():
    assert Endpoint.parse(URL, "", "", None).authorization is None


@pytest.mark.parametrize(
    ("arguments", "at_fault", "said"),
    [
        ({"url": "search.example:9200"}, "url", "https://host:9200"),
        ({"url": "http://one:9200,http://two:9200"}, "url", "https://host:9200"),
        ({"url": "http://ann:hunter2/x@search.example"}, "url", "percent-encoded"),
        ({"url": "http://ann:1234/hunter2@search.example"}, "url", "percent-encoded"),
        ({"user": "hunter2"}, "user", "name:password"),
        ({"user": "ann:hunter2", "api_key": "hunter2"}, "user", "only one"),
        ({"url": "http://ann:hunter2@search.example", "api_key": "hunter2"}, "api_key", "only one"),
        ({"api_key": "hunter2\nmore"}, "api_key", "line break"),
        ({"ca_certs": "absent.pem"}, "ca_certs", "No such file"),
        ({"ca_certs": "notes.txt"}, "ca_certs", "PEM"),
        ({"url": "http://search.example", "ca_certs": "notes.txt"}, "ca_certs", "https"),
        ({"term_mappings": [TermMapping(index="a*", field="url")]}, "term_mappings", "index name"),
        ({"term_mappings": [TermMapping(field="url")]}, "term_mappings", "needs an index"),
        ({"term_mappings": [TermMapping(index="a", field="url,id")]}, "term_mappings", "one field"),
    ],
)
def test_a_wrong_argument_is_named_at_load_without_its_secret(tmp_path, arguments, at_fault, said):
    (tmp_path / "notes.txt").write_text("no certificate")
    with pytest.raises(ArgumentError, match=said) as raised:
        Elasticsearch(**{"url": URL, **arguments}).prepare(tmp_path)
    assert raised.value.argument == at_fault
    assert "hunter2" not in str(raised.value)
