"""The `elasticsearch` service. The client library is imported when one is opened."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from foopipes.api import Address, ArgumentError, Arguments, ExpiringStore, Host, Mark, TaskError, optional_path
from foopipes.connectors.elasticsearch.endpoint import Endpoint
from foopipes.connectors.elasticsearch.indices import OWN_INDICES, index_name

if TYPE_CHECKING:
    from foopipes.connectors.elasticsearch.documents import IndexedDocuments


class TermMapping(Arguments):
    """A field that is matched as a whole, not word by word."""

    index: str = ""
    """The `index` that tasks give."""
    data_type: str = ""
    """The `dataType` that tasks give, if they give one."""
    field: Annotated[str, Mark.NOT_EMPTY]
    """Its name, with dots for a field inside an object."""


class Elasticsearch(ExpiringStore, names="elasticsearch"):
    """A store in Elasticsearch 7 to 9 or OpenSearch, which replicas share.

    A document is a JSON object in the index `<index>` or `<index>-<dataType>`, in lower case, and its key is the `_id`.
    The name may also be a data stream or a rollover alias. Values from `set` may be any JSON and live in the index
    `foopipes-state`. Concurrent writes go as bulk requests, in which a rejected document fails alone. While the server
    is unreachable, overloaded, blocking the index or refusing the credentials, tasks wait and the daemon is not ready.

    ```yaml
    services:
      search:
        type: elasticsearch
        url: "${ELASTICSEARCH_URL:-http://localhost:9200}"
        termMappings: [{ index: orders, field: customer.email }]
    pipelines:
      - when: [{ queue: order }]
        to: [{ store: search, index: orders, key: "#{id}" }]
    ```
    """

    shared: ClassVar[bool] = True
    batches_writes: ClassVar[bool] = True

    url: str
    """The server or its load balancer. It may hold `name:password@` and a path."""
    user: Annotated[str | None, Mark.SECRET] = None
    """`name:password`, for basic authentication."""
    api_key: Annotated[str | None, Mark.SECRET] = None
    """An API key, encoded as the server shows it, or as `id:key`."""
    ca_certs: str | None = None
    """A PEM file of certificate authorities to trust, beside the system's."""
    term_mappings: Sequence[TermMapping] = ()
    """Fields to map as `keyword` before anything is written to their index."""

    _endpoint: Endpoint
    _keywords: dict[str, list[str]]
    _indexed: "IndexedDocuments | None" = None

    def prepare(self, folder: Path) -> None:
        ca_file = optional_path(folder, self.ca_certs)
        self._endpoint = Endpoint.parse(self.url, self.user, self.api_key, ca_file)
        self._keywords = {}
        for mapping in self.term_mappings:
            self._keywords.setdefault(_index_of(mapping), []).append(mapping.field)

    async def open(self, host: Host) -> None:
        from foopipes.connectors.elasticsearch.connection import Connection
        from foopipes.connectors.elasticsearch.documents import IndexedDocuments

        for secret in self._endpoint.secrets:
            host.secrets.add(secret)
        self._indexed = IndexedDocuments(Connection(self._endpoint), self._keywords, host.data.path)
        await self._indexed.connection.open()
        await self.keep_in(self._indexed, host)

    async def close(self) -> None:
        await super().close()
        if self._indexed:
            await self._indexed.close()

    @property
    def problem(self) -> str | None:
        return self._indexed.connection.problem if self._indexed else None

    async def put_if(
        self, address: Address, data: Any, accepts: Callable[[Any], bool], *, ttl: float | None = None
    ) -> None:
        assert self._indexed is not None, "the service is not open"
        await self.drop_if_expired(address)
        if await self._indexed.put_if(address, data, accepts, ttl=ttl):
            await self.note_expiry(address, ttl)


def _index_of(mapping: TermMapping) -> str:
    try:
        name = index_name(mapping.index, mapping.data_type)
    except TaskError as error:
        raise ArgumentError(str(error), "term_mappings") from None
    if name in OWN_INDICES:
        raise ArgumentError(f"the term mapping for {mapping.field!r} needs an index of documents", "term_mappings")
    if "*" in mapping.field or "," in mapping.field or not all(mapping.field.split(".")):
        raise ArgumentError(f"{mapping.field!r} is not the name of one field", "term_mappings")
    return name
