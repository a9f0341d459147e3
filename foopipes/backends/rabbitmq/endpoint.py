"""Where the broker is, and how to sign in."""

import asyncio
import base64
import ssl
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

CONNECT_SECONDS = 5
HEARTBEAT_SECONDS = 10


class AmqpEndpoint:
    """The URL's query has the meaning that aio-pika gives it, since all three connections share it."""

    def __init__(self, url: str, ca_file: Path | None, group: str) -> None:
        parts = urlsplit(url)
        options = {"heartbeat": str(HEARTBEAT_SECONDS), "name": f"foopipes {group}", **dict(parse_qsl(parts.query))}
        self.url = parts._replace(query=urlencode(options)).geturl()
        self._is_secure = parts.scheme == "amqps"
        self._options = options | ({"cafile": str(ca_file)} if ca_file else {})
        self.host = parts.hostname or ""
        self.port = parts.port or (5671 if self._is_secure else 5672)
        self.title = f"RabbitMQ at {parts.netloc.rpartition('@')[2]}"
        self.vhost = unquote(parts.path[1:]) or "/"
        self.name = options["name"]
        self.heartbeat = int(options["heartbeat"])
        self.mechanism = options.get("auth", "plain").upper()
        login = f"\0{unquote(parts.username or 'guest')}\0{unquote(parts.password or 'guest')}"
        self.credentials = login.encode() if self.mechanism == "PLAIN" else b""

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
