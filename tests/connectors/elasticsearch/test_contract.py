import pytest

from foopipes.connectors.elasticsearch import Elasticsearch
from foopipes.testing.store_contract import StoreContract


class TestElasticsearch(StoreContract):
    holds_bytes = False
    many = 2500

    @pytest.fixture
    def make_service(self, opensearch):
        return lambda: Elasticsearch(url=opensearch.url)
