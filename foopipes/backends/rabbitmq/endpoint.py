"""Where the broker is, and how to sign in."""

import asyncio
import base64
import ssl
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from foopipes.api import ServerUrl

CONNECT_SECONDS = 5
HEARTBEAT_SECONDS = 10


class AmqpEndpoint:
    """The URL's query has the meaning that aio-pika gives it, since all three connections share it."""

    def __init__(self, url: ServerUrl, ca_file: Path | None, group: str) -> None:
        options = {"heartbeat": str(HEARTBEAT_SECONDS), "name": f"foopipes {group}", **dict(parse_qsl(url.query))}
        self.cluster = url
        self._node = 0
        self._query = urlencode(options)
        self._is_secure = url.scheme == "amqps"
        self._options = options | ({"cafile": str(ca_file)} if ca_file else {})
        self.title = f"RabbitMQ at {url.shown}"
        self.vhost = url.path[1:] or "/"
        self.name = options["name"]
        self.heartbeat = int(options["heartbeat"])
        self.mechanism = options.get("auth", "plain").upper()
        self._sign_in = url.user or "guest", url.password or "guest"
        login = "\0{}\0{}".format(*self._sign_in)
        self.credentials = login.encode() if self.mechanism == "PLAIN" else b""

    @property
    def address(self) -> tuple[str, int]:
        """The host and port of the node in use."""
        return self.cluster.hosts[self._node]

    @property
    def url(self) -> str:
        """The URL of the node in use."""
        user, password, vhost = (quote(part, safe="") for part in (*self._sign_in, self.vhost))
        return f"{self.cluster.scheme}://{user}:{password}@{self.cluster.addresses[self._node]}/{vhost}?{self._query}"

    def turn_to_next_node(self) -> None:
        self._node = (self._node + 1) % len(self.cluster.hosts)

    async def tls(self) -> ssl.SSLContext | None:
        """Read for each connection, so that a renewed certificate needs no restart."""
        return await asyncio.to_thread(self._read_certificates) if self._is_secure else None

    def _read_certificates(self) -> ssl.SSLContext:
        option = self._options.get
        authorities = base64.b64decode(option("cadata", "")) or None
        context = ssl.create_default_context(cafile=option("cafile"), capath=option("capath"), cadata=authorities)
        if certificate := option("certfile"):
            context.load_cert_chain(certificate, option("keyfile"))
        if option("no_verify_ssl", "0") != "0":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
