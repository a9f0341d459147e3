"""Sends mail through an SMTP server."""

import asyncio
import email.policy
import smtplib
import ssl
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from email.header import Header
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Le

from foopipes.api import (
    ArgumentError,
    Convert,
    DefaultService,
    Host,
    Item,
    Mark,
    Period,
    RunContext,
    Service,
    Setup,
    Task,
    TaskError,
    as_text,
    call_function,
    clock,
    format_by_name,
    media_type_by_name,
    optional_path,
    stable_id,
    write_format,
)
from foopipes.connectors.http import HttpService
from foopipes.connectors.http.sign_in.oauth import OAuth2

_PORTS = {"starttls": 587, "tls": 465, "none": 25}
_POLICY = email.policy.SMTP.clone(cte_type="7bit", refold_source="none")


def _one_line(written: Any) -> str:
    text = as_text(written)
    if "\0" in text or "".join(text.splitlines()) != text:
        raise ValueError(f"{text[:100]!r} holds a line break or a NUL, which a mail header cannot")
    return text


def _address(written: Any) -> Address:
    """Accepts exactly one address, so that a bound value cannot add a recipient."""
    text = _one_line(written)
    with suppress(Exception):  # The parser has no exception of its own for malformed text.
        header = _POLICY.header_factory("To", text)
        [address] = header.addresses
        name, user = _one_line(address.display_name), _one_line(address.username)
        malformed = any(type(defect).__name__ == "InvalidHeaderDefect" for defect in header.defects)
        if user and user.isascii() and address.domain and not malformed and "=?" not in name + user:
            return Address(name, user, address.domain if address.domain.isascii() else _idna(address.domain))
    raise ValueError(f"{text[:100]!r} is not one mail address; write several as a list")


def _idna(domain: str) -> str:
    encoded = domain.encode("idna")
    if encoded.decode("idna") != domain.lower():  # The codec would send mail for straße.de to strasse.de.
        raise ValueError(domain)
    return encoded.decode()


Line = Annotated[str | None, Convert(_one_line, {"type": "string"})]
Mailbox = Annotated[Address, Convert(_address, {"type": "string"})]


class Smtp(Service, names="smtp"):
    """A mail server, for `smtp.send`.

    ```yaml
    plugins: [smtp]
    services:
      smtp: { type: smtp, host: mail.example.com, user: alerts, password: "${SMTP_PASSWORD:-}" }
    ```
    """

    role: ClassVar[str] = "an SMTP server"

    host: str
    """The server's name, as on its certificate."""
    port: Annotated[int, Ge(1), Le(65535)] | None = None
    """Default: 587 for starttls, 465 for tls, 25 for none."""
    security: Literal["starttls", "tls", "none"] = "starttls"
    """With starttls, a server that does not offer it is sent nothing."""
    user: str | None = None
    """The name to sign in with."""
    password: Annotated[str, Mark.SECRET] = ""
    """Its password."""
    oauth2: OAuth2 | None = None
    """Signs the user in with a token (XOAUTH2), which is fetched as the `http` service does."""
    from_: Mailbox | None = None
    """The sender, for steps that name none."""
    ca_certs: str | None = None
    """A file with the certificates to trust, in place of the system's."""
    timeout: Period = 30
    """For each reply of the server."""
    max_connections: Annotated[int, Ge(1)] = 4
    """How many messages are sent at once."""

    def prepare(self, folder: Path) -> None:
        if not f"{self.user}{self.password}".isascii():
            raise ArgumentError("the user and the password must be ASCII", "password")
        try:
            self._tls = ssl.create_default_context(cafile=optional_path(folder, self.ca_certs))
        except OSError as error:
            raise ArgumentError(f"cannot read certificates from {self.ca_certs}: {error}", "ca_certs") from None
        self._connections = asyncio.Semaphore(self.max_connections)
        self._tokens = None
        if self.oauth2:
            if not self.user or self.password or not self.user.isprintable():
                raise ArgumentError("oauth2 needs the mailbox as `user`, and no password", "oauth2")
            self._tokens = HttpService(oauth2=self.oauth2, ca_certs=self.ca_certs, timeout=self.timeout)
            self._tokens.in_test = self.in_test
            self._tokens.prepare(folder)

    @property
    def key_files(self) -> Sequence[Path]:
        return self._tokens.key_files if self._tokens else ()

    async def open(self, host: Host) -> None:
        if self._tokens:
            await self._tokens.named(self.name).open(host)

    async def close(self) -> None:
        if self._tokens:
            await self._tokens.close()

    async def send(self, message: bytes, sender: Address, recipients: Sequence[Address]) -> None:
        """To all of the recipients or to none, so that a retry gives no one a second copy."""
        try:
            async with self._connections:
                await self._signed_in(partial(call_function, self._send, message, sender, recipients))
        except smtplib.SMTPResponseException as error:
            reply = error.smtp_error
            reply = reply.decode(errors="replace") if isinstance(reply, bytes) else reply
            raise TaskError(
                f"{self.host} answered {error.smtp_code} {reply}", transient=error.smtp_code < 500
            ) from None
        except ssl.SSLCertVerificationError as error:
            raise TaskError(f"the certificate of {self.host} is not trusted: {error.verify_message}") from None
        except OSError as error:
            is_lost = isinstance(error, smtplib.SMTPServerDisconnected) or not isinstance(error, smtplib.SMTPException)
            raise TaskError(f"cannot send through {self.host}: {error}", transient=is_lost) from None

    async def _signed_in(self, send: Callable[[str | None], Awaitable[None]]) -> None:
        """Calls `send` with the OAuth 2 token, if there is one. A token that is refused is renewed once."""
        if not (sign_in := self._tokens and self._tokens.sign_in):
            return await send(None)
        credential = await sign_in.current()
        try:
            await send(credential.grant.token)
        except smtplib.SMTPAuthenticationError:
            credential.is_refused = True
            await send((await sign_in.current()).grant.token)

    def _send(self, message: bytes, sender: Address, recipients: Sequence[Address], token: str | None) -> None:
        with closing(self._connect()) as server:
            server.ehlo_or_helo_if_needed()
            if self.security == "starttls":
                server.starttls(context=self._tls)
                server.ehlo_or_helo_if_needed()
            if token:
                # A server that refuses sends its reason as a challenge, and waits for an empty line.
                offer = f"user={self.user}\x01auth=Bearer {token}\x01\x01"
                server.auth("XOAUTH2", lambda challenge=None: offer if challenge is None else "")
            elif self.user:
                server.login(self.user, self.password)
            _accepted(server.mail(sender.addr_spec), f"the sender {sender.addr_spec}")
            for recipient in dict.fromkeys(address.addr_spec for address in recipients):
                _accepted(server.rcpt(recipient), recipient)
            _accepted(server.data(message), "the message")
            with suppress(OSError):  # The message has been taken, and must not be sent again.
                server.quit()

    def _connect(self) -> smtplib.SMTP:
        port = self.port or _PORTS[self.security]
        if self.security == "tls":
            return smtplib.SMTP_SSL(self.host, port, timeout=self.timeout, context=self._tls)
        return smtplib.SMTP(self.host, port, timeout=self.timeout)


def _accepted(reply: tuple[int, bytes], what: str) -> None:
    code, text = reply
    if not 200 <= code < 300:
        raise smtplib.SMTPResponseException(code, f"{text.decode(errors='replace')}, for {what}")


class Send(Task, names="smtp.send", default="to"):
    """Sends one mail and passes the item on. A 4xx reply or a lost connection is retried, and a 5xx reply is not.

    ```yaml
    plugins: [smtp]
    services:
      smtp: { type: smtp, host: mail.example.com, from: shop@example.com }
    pipelines:
      - when: [{ queue: orders }]
        to: [{ smtp.send: "#{email}", subject: "Order #{id}", text: "Thank you for your order." }]
    ```
    """

    service: Annotated[Smtp, DefaultService("smtp")]
    """The server."""
    to: Sequence[Mailbox]
    """One address, or a list."""
    cc: Sequence[Mailbox] = ()
    """More recipients."""
    bcc: Sequence[Mailbox] = ()
    """Recipients that the others do not see."""
    from_: Mailbox | None = None
    """Default: the service's."""
    reply_to: Mailbox | None = None
    """Where answers go."""
    subject: Line = None
    """One line."""
    text: str | None = None
    """The body. Default: the data, unless that is the attachment."""
    attachment: Line = None
    """A file name under which the data is attached: as `.csv`, `.xlsx` or `.xml` says, or else as JSON."""

    def prepare(self, setup: Setup) -> None:
        if not (self.from_ or self.service.from_):
            raise ArgumentError("the mail has no sender: give `from` here or on the service")
        self._address = setup.address

    async def run(self, item: Item, run: RunContext) -> Item:
        sender, recipients = self.from_ or self.service.from_, [*self.to, *self.cc, *self.bcc]
        if not sender or not recipients:
            raise TaskError(f"the mail has no {'recipient' if sender else 'sender'}")
        # The same on redelivery, which lets a mailbox drop the second copy.
        message_id = stable_id(run.item_id(item), run.id_address(self._address))
        await self.service.send(await call_function(self._compose, item, sender, message_id), sender, recipients)
        return item

    def _compose(self, item: Item, sender: Address, message_id: str) -> bytes:
        message = EmailMessage(_POLICY)
        for name, value in {"From": sender, "To": self.to, "Cc": self.cc, "Reply-To": self.reply_to}.items():
            if value:
                message[name] = value
        if subject := self.subject:
            # Text that looks like an encoded word is encoded too, or the reader would decode it.
            plain = subject.isascii() and "=?" not in subject and len(subject) < 900
            message.set_raw("Subject", subject if plain else Header(subject, "utf-8", header_name="Subject").encode())
        message["Date"] = formatdate(clock.now(), usegmt=True)
        message.set_raw("Message-ID", f"<{message_id}@{sender.domain}>")
        binary = isinstance(item.data, bytes)
        if self.text is None and binary and not self.attachment:
            raise TaskError("the data is bytes: give `text`, or a file name in `attachment`")
        message.set_content(self.text if self.text is not None else "" if self.attachment else as_text(item.data))
        if self.attachment:
            format = format_by_name(self.attachment, item.data)
            content = (
                write_format(item.data, format) if format else item.data if binary else as_text(item.data).encode()
            )
            self._attach(message, self.attachment, content)
        return message.as_bytes()

    def _attach(self, message: EmailMessage, name: str, content: bytes) -> None:
        if "=?" in name:
            raise TaskError(f"the attachment's name {name!r} would be read as an encoded word")
        main, sub = media_type_by_name(name).split("/")
        message.add_attachment(content, maintype=main, subtype=sub, filename=name)
