import pytest

from foopipes.api import Host, Secrets
from foopipes.backends.sqlite.folder import open_data_folder


@pytest.fixture
async def host(tmp_path):
    host = Host(tmp_path, await open_data_folder(tmp_path / "data"), Secrets())
    yield host
    await host.close()
    await host.data.close()
