import pytest

from foopipes.core.secrets import Secrets


def test_a_secret_is_masked_however_it_is_spelled():
    secrets = Secrets()
    secrets.add_variable("API_TOKEN", 'p@ss "word')
    secrets.add_variable("REGION", "north")
    shown = secrets.mask('p@ss "word, p%40ss%20%22word, p%40ss+%22word, p@ss \\"word, north, amqp://me:pw@host')
    assert shown == "***, ***, ***, ***, north, amqp://me:***@host"


def test_a_secret_that_a_server_decoded_is_masked():
    secrets = Secrets()
    secrets.add("s3cr3t/va+lue")
    assert secrets.mask("bad key s3cr3t/va lue") == "bad key ***"


def test_credential_headers_are_masked_wherever_they_stand():
    value = {"a": [{"headers": {"X-Api-Key": "k", "set-cookie": "c", "x-page-token": "e"}}]}
    assert Secrets().mask_value(value) == {
        "a": [{"headers": {"X-Api-Key": "***", "set-cookie": "***", "x-page-token": "e"}}]
    }


@pytest.mark.parametrize(
    "name",
    ["DB_PASS", "API_AUTH", "CREDENTIALS", "PGPASSWORD", "DBPASS", "MYSQL_PWD", "dbPass", "DB_PASS_2", "AUTH_HEADER"],
)
def test_a_variable_is_secret_whether_or_not_the_config_names_it(project, name):
    project.env[name] = "hunter2"
    assert project.load("pipelines: []").namespaces.secrets.mask("as hunter2") == "as ***"


@pytest.mark.parametrize("name", ["AUTHOR", "PASSENGERS", "BYPASS", "COMPASS", "PWD", "AUTH_HOST", "PATH", "PASS_RATE"])
def test_an_innocent_variable_is_shown(project, name):
    project.env.update({name: "tolkien", "KEYBOARD": "swedish", "USE_AUTH": "true"})
    secrets = project.load(f"config: {{ a: '${{{name}}}' }}").namespaces.secrets
    assert secrets.mask("tolkien swedish true") == "tolkien swedish true"


def test_a_secret_that_is_a_number_is_masked():
    secrets = Secrets()
    secrets.add("48151623")
    secrets.add("1234.50")
    assert secrets.mask_value({"a": [48151623, 1234.5, 4815, True]}) == {"a": ["***", "***", 4815, True]}


def test_a_secret_is_masked_as_a_written_url_sends_it_and_as_a_shell_splits_it():
    secrets = Secrets()
    secrets.add_variable("DB_PASS", 'my s3cr3t/w"rd')
    assert secrets.mask("?p=my%20s3cr3t/w%22rd, 's3cr3t/w\"rd'") == "?p=***, '***'"
