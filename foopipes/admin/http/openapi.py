"""The OpenAPI document, made from the routes' annotations. Imported when it is first asked for."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any, get_args, get_origin

import msgspec

from foopipes.admin import shapes
from foopipes.admin.http import lines
from foopipes.admin.http.routing import BINARY, Data, DefinitionBody, Download, Located, Messages, Route, Stream

_JSON = "application/json"


def document(routes: Iterable[Route], prefix: str, version: str) -> dict[str, Any]:
    schemas = _Schemas()
    paths = _open_paths(schemas)
    for route in routes:
        paths.setdefault(prefix + route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Foopipes management API", "version": version},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.components.items())),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


class _Schemas:
    def __init__(self) -> None:
        self.components: dict[str, Any] = {}

    def of(self, kind: Any) -> dict[str, Any]:
        [schema], components = msgspec.json.schema_components([kind], ref_template="#/components/schemas/{name}")
        self.components |= components
        return schema

    def answer(self, status: int, kind: Any, media_type: str = _JSON) -> dict[str, Any]:
        return {"description": HTTPStatus(status).phrase, "content": {media_type: {"schema": self.of(kind)}}}


def _open_paths(schemas: _Schemas) -> dict[str, dict[str, Any]]:
    def get(name: str, summary: str, statuses: Iterable[int], *answer: Any) -> dict[str, Any]:
        responses = {str(status): schemas.answer(status, *answer) for status in statuses}
        return {"get": {"operationId": name, "summary": summary, "security": [], "responses": responses}}

    return {
        "/healthz": get("get_health", "Whether the process answers.", [200], shapes.Health),
        "/readyz": get("get_readiness", "Whether every service can be used.", [200, 503], shapes.Health),
        "/metrics": get("get_metrics", "Metrics for Prometheus.", [200], str, "text/plain"),
    }


def _operation(route: Route, schemas: _Schemas) -> dict[str, Any]:
    kinds = route.function.__annotations__
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    refusals = {401, 503, *route.refusals, *((404, 409) if parameters else ())}
    operation: dict[str, Any] = {"operationId": route.function.__name__, "summary": route.function.__doc__}
    if query := kinds.get("query"):
        fields = msgspec.json.schema(query)["$defs"][query.__name__]["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
        refusals.add(400)
    if body := kinds.get("body"):
        operation["requestBody"] = {"required": body is DefinitionBody, "content": _content(body, schemas)}
        refusals |= {400, 413, 422}
    responses = {str(route.status): _success(route.status, kinds["return"], schemas)}
    for status in sorted(refusals):
        responses[str(status)] = schemas.answer(status, shapes.Problem, "application/problem+json")
    return {**operation, "parameters": parameters, "responses": responses}


def _content(body: Any, schemas: _Schemas) -> dict[str, Any]:
    if body is not Data and body is not Messages:
        return {_JSON: {"schema": schemas.of(shapes.Definition if body is DefinitionBody else body)}}
    return {_JSON: {"schema": {}}, BINARY: {}, **({lines.MEDIA_TYPE: {}} if body is Messages else {})}


def _success(status: int, kind: Any, schemas: _Schemas) -> dict[str, Any]:
    if kind is None:
        return {"description": HTTPStatus(status).phrase}
    if kind is Download:
        return {"description": "Bytes.", "content": {BINARY: {}}}
    if get_origin(kind) is Stream:
        line = schemas.of(get_args(kind)[0])
        return {"description": "JSON Lines.", "content": {lines.MEDIA_TYPE: {"x-itemSchema": line}}}
    if get_origin(kind) is Located:
        location = {"required": True, "schema": {"type": "string"}}
        return {**schemas.answer(status, get_args(kind)[0]), "headers": {"Location": location}}
    return schemas.answer(status, kind)
