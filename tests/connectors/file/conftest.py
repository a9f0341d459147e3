import errno
import os

import pytest

from foopipes.api import Host
from foopipes.backends.sqlite.folder import open_data_folder
from foopipes.connectors.file import FileService


@pytest.fixture
async def open_service(tmp_path, tmp_path_factory):
    host = Host(tmp_path, await open_data_folder(tmp_path_factory.mktemp("data")), secrets=None)

    async def open_service(**arguments):
        service = FileService(**arguments).named("file")
        await service.open(host)
        return service

    yield open_service
    await host.close()
    await host.data.close()


@pytest.fixture
async def files(open_service):
    return await open_service()


class Disk:
    """While it is full, a write takes three bytes and the next is refused."""

    full = False

    def __init__(self):
        self._write, self._took_some = os.write, False

    def write(self, descriptor, content):
        if not self.full:
            return self._write(descriptor, content)
        self._took_some = not self._took_some
        if self._took_some:
            return self._write(descriptor, content[:3])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture
def disk(monkeypatch):
    disk = Disk()
    monkeypatch.setattr(os, "write", disk.write)
    return disk
