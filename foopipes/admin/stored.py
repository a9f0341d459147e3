"""Pipelines that were made through the API, as the data folder or a shared backend keeps them."""

from typing import Any

import msgspec
from msgspec import Struct

from foopipes.config.document import parse_document
from foopipes.config.nodes import ConfigError, Node, Problems, ReportedError
from foopipes.core.backend import SharedBackend
from foopipes.core.documents import Address
from foopipes.core.errors import FoopipesError
from foopipes.core.item import MISSING
from foopipes.core.json import encode_json
from foopipes.core.service import DataFolder

FORMAT_VERSION = 1
NAMESPACE = "admin:pipelines"


class StoredPipeline(Struct, frozen=True):
    id: str
    definition: dict[str, Any]
    """In the config language, as it was written."""
    version: int
    created_instant: str
    created_by: str
    modified_instant: str
    modified_by: str

    @property
    def file(self) -> str:
        """Stands for the file name in the positions of errors and steps."""
        return f"api:{self.id}"

    @property
    def text(self) -> str:
        """The definition as indented JSON, to which the line numbers in positions refer."""
        return msgspec.json.format(encode_json({**self.definition, "id": self.id}), indent=2).decode()

    def node(self) -> Node:
        problems = Problems()
        try:
            node = parse_document(self.text, self.file, problems)
        except ReportedError:
            raise ConfigError(problems.found) from None
        assert node
        return node


class StoredPipelines:
    def __init__(self, holder: DataFolder | SharedBackend) -> None:
        self._documents = holder.documents(NAMESPACE)

    async def read(self) -> dict[str, StoredPipeline]:
        documents = [await self._documents.get(Address(key)) async for key in self._documents.keys("", "")]
        documents = [document for document in documents if document is not MISSING]  # another replica has deleted it
        if any(document["v"] > FORMAT_VERSION for document in documents):
            raise FoopipesError("there are pipelines that a newer Foopipes stored")
        pipelines = sorted(msgspec.convert(documents, list[StoredPipeline]), key=lambda p: p.created_instant)
        return {pipeline.id: pipeline for pipeline in pipelines}

    async def put(self, pipeline: StoredPipeline) -> None:
        await self._documents.put(Address(pipeline.id), {"v": FORMAT_VERSION, **msgspec.structs.asdict(pipeline)})

    async def delete(self, pipeline_id: str) -> None:
        await self._documents.delete(Address(pipeline_id))
