import base64
import json
import os
import ssl

import nkeys
import pytest

from tests.connectors.brokers.conftest import Bus
from tests.support.brokers import NatsServer
from tests.support.brokers.base import PASSWORD, USER
from tests.support.server import free_ports
from tests.support.waiting import wait_until

ROUND_TRIP = """
    - { id: send, when: [{ queue: started }], to: [{ publish: "${OUT}", service: bus }] }
    - { id: copy, when: [{ service: bus, topic: "${OUT}" }], to: [{ file: out, append: true }] }
"""


def certificates(server):
    return f'caCerts: "{server.ca_file}", clientCert: {{ cert: "{server.client_certificate()}" }}'


def signed(url, password=PASSWORD):
    return url.replace("://", f"://{USER}:{password}@")


def refusal(bus, words, **options):
    bus.config(ROUND_TRIP, **options)
    daemon = bus.project.start()
    wait_until(lambda: any(word in daemon.log.lower() for word in words), 60)
    assert daemon.get("/readyz").status == 503 and "wrong-secret" not in daemon.log and "Traceback" not in daemon.log
    assert not bus.out()
    daemon.kill()


@pytest.mark.parametrize(
    ("kind", "options"), [("kafka", ""), ("kafka", "mechanism: scram-sha-512"), ("redis", ""), ("mqtt", "")]
)
def test_tls_with_a_client_certificate_and_a_password(bus_of, kind, options):
    bus = bus_of(kind)
    bus.config(ROUND_TRIP, url=signed(bus.server.secure_url), options=f"{certificates(bus.server)}, {options}")
    bus.start()
    assert wait_until(bus.out, 60) == [{}]


@pytest.mark.parametrize("kind", ["kafka", "redis", "mqtt"])
def test_a_wrong_password_or_an_unknown_authority_is_named(bus_of, kind):
    bus, url = bus_of(kind), bus_of(kind).server.secure_url
    refusal(bus, ["password", "authorized"], url=signed(url, "wrong-secret"), options=certificates(bus.server))
    refusal(bus, ["certificate"], url=signed(url))


@pytest.fixture
def nats_bus(project):
    servers = []

    def start(config, *, tls=False, **options):
        servers.append(server := NatsServer(config, tls=tls).start())
        plain = server.with_jetstream
        if tls:
            options["tls"] = context = ssl.create_default_context(cafile=server.ca_file)
            context.load_cert_chain(server.client_certificate())
        server.with_jetstream = lambda work: plain(work, **options)
        return Bus(project, server)

    yield start
    for server in servers:
        server.close()


def test_nats_with_tls_a_client_certificate_and_a_token(nats_bus):
    bus = nats_bus(f'authorization {{ token: "{PASSWORD}" }}', tls=True, token=PASSWORD)
    url = bus.server.url.replace("nats:", "tls:")
    refusal(bus, ["authorization"], url=url, options=f"{certificates(bus.server)}, token: wrong-secret")
    bus.config(
        ROUND_TRIP,
        url=url.replace("://", f"://127.0.0.1:{free_ports(1)[0]},"),
        options=f"{certificates(bus.server)}, token: {PASSWORD}",
    )
    bus.start()
    assert wait_until(bus.out, 60) == [{}]


def test_nats_is_not_sent_a_password_in_the_clear_when_tls_was_asked_for(nats_bus):
    bus = nats_bus(f'authorization {{ user: {USER}, password: "{PASSWORD}" }}', user=USER, password=PASSWORD)
    refusal(bus, ["secure", "tls", "ssl"], url=signed(bus.server.url).replace("nats:", "tls:"))
    bus.config(ROUND_TRIP, url=signed(bus.server.url))
    bus.start()
    assert wait_until(bus.out, 60)[0] == {}


def test_nats_with_a_credentials_file(nats_bus, project):
    def key(kind):
        return nkeys.from_seed(nkeys.encode_seed(os.urandom(32), kind))

    def jwt(issuer, subject, kind, **claims):
        def encoded(raw):
            return base64.urlsafe_b64encode(raw).rstrip(b"=")

        about = {"iat": 1, "iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "name": kind}
        parts = {"typ": "JWT", "alg": "ed25519-nkey"}, {**about, "nats": {"type": kind, "version": 2, **claims}}
        text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
        return (text + b"." + encoded(issuer.sign(text))).decode()

    kinds = nkeys.PREFIX_BYTE_OPERATOR, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_ACCOUNT, nkeys.PREFIX_BYTE_USER
    operator, system, account, user = map(key, kinds)
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "streams", "consumer"], -1)
    accounts = {system: jwt(operator, system, "account"), account: jwt(operator, account, "account", limits=limits)}
    preloaded = ", ".join(f'{each.public_key.decode()}: "{token}"' for each, token in accounts.items())
    blocks = {"NATS USER JWT": jwt(account, user, "user", **unlimited), "USER NKEY SEED": user.seed.decode()}
    text = "".join(f"-----BEGIN {name}-----\n{value}\n------END {name}------\n\n" for name, value in blocks.items())
    file = project.write("user.creds", text)
    config = f'operator: "{jwt(operator, operator, "operator")}"\nsystem_account: {system.public_key.decode()}\n'
    bus = nats_bus(f"{config}resolver: MEMORY\nresolver_preload: {{ {preloaded} }}", user_credentials=str(file))
    bus.config(ROUND_TRIP, options="credentials: user.creds")
    bus.start()
    assert wait_until(bus.out, 60) == [{}]
