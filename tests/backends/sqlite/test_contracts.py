import pytest

from foopipes.backends.sqlite import Sqlite
from foopipes.testing.queue_contract import QueueContract
from foopipes.testing.store_contract import StoreContract


@pytest.fixture
def make_service():
    return Sqlite


class TestSqliteQueue(QueueContract):
    pass


class TestSqliteStore(StoreContract):
    pass
