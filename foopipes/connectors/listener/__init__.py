"""The `httplistener` trigger."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from foopipes.api import ArgumentError, Host, Mark, Outlet, ReadOptions, Service, Size, Trigger, limits
from foopipes.connectors.listener.media import BodyFormat
from foopipes.connectors.listener.routes import Route
from foopipes.connectors.listener.signatures import Signature

if TYPE_CHECKING:
    from foopipes.connectors.listener.server import WebhookServer

Method = Literal["get", "post", "put", "patch", "delete", "head", "options"]
ResponseBody = Literal["none", "auto", "json", "jsonObject", "binary", "xml", "csv", "xlsx"]


class HttpListener(ReadOptions, Trigger, names="httplistener"):
    """Starts a run for each HTTP request to a route on the daemon's webhook port.

    The data is `{method, path, route, query, headers, body}`. JSON, XML, form and text bodies are parsed; any other
    body is the item's bytes, with the other fields still there to bind. The caller gets 202 once the request is safe
    in the queue or, with `responseBody`, waits for what leaves `do`.

    ```yaml
    services:
      orders: { type: httplistener, path: "orders/{id}", methods: [post] }
    pipelines:
      - when: [orders]
        do: [{ select, id: "#{route.id}", total: "#{body.total}" }]
        to: [{ file: orders.jsonl, append: true }]
    ```
    """

    path: str = "/"
    """A route template in any letter case: `orders/{id}`, `{index=all}`, `{id?}`, `{name}.json`, `{*rest}`."""
    methods: Sequence[Method] = ()
    """The methods that it takes. Default: all."""
    max_body_size: Size = 32 * limits.MIB
    """The largest body, before and after decompression. At most 256MiB."""
    token: Annotated[str | None, Mark.SECRET] = None
    """Callers must send `Authorization: Bearer <token>`."""
    signature: Signature | None = None
    """Callers must sign the body."""
    handshake: Literal["meta", "graph"] | None = None
    """Answers the URL check of Meta or of Microsoft Graph. Slack's is answered whenever `scheme` is `slack`."""
    verify_token: Annotated[str | None, Mark.SECRET] = None
    """For `handshake: meta`: the token that was entered beside the URL."""
    format: BodyFormat = "auto"
    """How the body is read, whatever its Content-Type. With a format of rows, `body` is the list of them."""
    response_body: ResponseBody = "none"
    """What the caller waits for. `auto`: one output as itself, several as a list, none as 204. `json`: always a list.
    `jsonObject`: the first output. `binary`: the outputs' bytes. `xml`: the one output as a document.
    `csv`, `xlsx`: a row for each output. `none`: only the queue, which is answered 202."""
    content_type: str | None = None
    """The Content-Type of the answer. Default: `application/json`, or `application/octet-stream` for bytes."""

    @property
    def has_callers(self) -> bool:
        return self.response_body != "none"

    def prepare(self, folder: Path) -> None:
        self._route = Route(self.path)
        if self.max_body_size > limits.MAX_BODY_BYTES:
            most = limits.MAX_BODY_BYTES // limits.MIB
            raise ArgumentError(f"a body is held whole, so maxBodySize can be {most}MiB at most", "max_body_size")
        if self.token is not None and not self.token.strip():
            raise ArgumentError("the token is empty; leave `token` out to let anyone call", "token")
        if (self.handshake == "meta") != bool(self.verify_token and self.verify_token.strip()):
            argument = "handshake" if self.handshake else "verify_token"
            raise ArgumentError("`handshake: meta` and a `verifyToken` that is not empty go together", argument)
        if self.content_type and not self.content_type.isprintable():
            raise ArgumentError("a content type is one line of text", "content_type")
        self._check_signature = self.signature.checker() if self.signature else None

    def clash(self, other: Service) -> str | None:
        if not isinstance(other, HttpListener) or self._route.shape != other._route.shape:
            return None
        if (self.methods or other.methods) and set(self.methods).isdisjoint(other.methods):
            return None
        return f"it has the same route and method as {other.name!r}; name one listener in the `when` of both pipelines"

    async def open(self, host: Host) -> None:
        self._host = host
        self._server: WebhookServer | None = None

    async def start(self, outlet: Outlet) -> None:
        from foopipes.connectors.listener.endpoint import Endpoint
        from foopipes.connectors.listener.server import WebhookServer

        self._server = self._host.shared(WebhookServer)
        await self._server.add(Endpoint(self, self._route, self._check_signature, outlet))

    async def serve(self, outlet: Outlet) -> None:
        if not outlet.once:
            await outlet.stopping.wait()

    async def close(self) -> None:
        if self._server:
            self._server.remove(self)
