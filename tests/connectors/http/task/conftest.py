import pytest

from tests.support.web import other, web  # noqa: F401


@pytest.fixture
def flow(project, web):  # noqa: F811
    """`project.flow`, where `${WEB}` is the server's address."""
    project.env["WEB"] = web.url
    return project.flow
