import pytest

from foopipes.backends.sqlite.folder import open_data_folder


@pytest.fixture
async def folder(tmp_path):
    opened = await open_data_folder(tmp_path)
    yield opened
    await opened.close()


@pytest.fixture
def on_connection(folder):
    """Runs a function on the folder's own connection, since no second one can be opened."""
    return folder._database.express.run


@pytest.fixture
def sql(folder):
    return folder._database.express.select
