import asyncio
import json
import ssl
from urllib.parse import parse_qsl

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from foopipes.api import MISSING, ClientCert, Host, Secrets, Store, TaskError
from foopipes.connectors.http import HttpService
from foopipes.connectors.http.sign_in.oauth import OAuth2
from tests.support.web import Reply, Web

GET = '{ httpget: "${WEB}/" }'


def form_of(request):
    return dict(parse_qsl(request.body.decode()))


class RotatingServer:
    """Each refresh token works once, and each access token until the next is given out."""

    def __init__(self, web):
        self.refresh, self.given, self.refused = "refresh-first", 0, 0
        web.on("/token", self.token)
        web.on(
            "/",
            lambda r: Reply(self.given, 200 if r.headers["Authorization"] == f"Bearer access-{self.given}" else 401),
        )

    def token(self, request):
        if form_of(request)["refresh_token"] != self.refresh:
            self.refused += 1
            return Reply({"error": "invalid_grant"}, 400)
        self.given += 1
        self.refresh = f"refresh-{self.given}"
        return Reply({"access_token": f"access-{self.given}", "refresh_token": self.refresh, "expires_in": 3600})


class SharedStore(Store):
    shared = True

    def __init__(self):
        self.documents, self.refuses_tokens = {}, False

    def put(self, address, data, *, ttl=None):
        self.documents[address] = data
        return asyncio.ensure_future(asyncio.sleep(0))

    async def put_if(self, address, data, accepts, ttl=None):
        if self.refuses_tokens and data["refreshToken"]:
            raise TaskError("the disk is full")
        if accepts(self.documents.get(address, MISSING)):
            await self.put(address, data)

    def delete(self, address):
        return self.put(address, MISSING)

    async def get(self, address):
        await asyncio.sleep(0)
        return self.documents.get(address, MISSING)

    def keys(self, index, data_type):
        raise NotImplementedError


@pytest.fixture
def flow(project, web):
    project.env["WEB"] = web.url
    return lambda service, steps=GET: project.flow(steps, head=f"services: {{ http: {{ type: http, {service} }} }}")


@pytest.fixture
async def replica(tmp_path, web):
    services = []

    async def open_replica(state):
        grant = OAuth2(token_url=f"{web.url}/token", client_id="me", refresh_token="refresh-first")
        services.append(service := HttpService(oauth2=grant).named("api"))
        service.prepare(tmp_path)
        await service.open(Host(tmp_path, None, Secrets(), state=state))
        return service

    yield open_replica
    for service in services:
        await service.close()


def refreshing(token):
    return (
        f'oauth2: {{ tokenUrl: "${{WEB}}/token", clientId: me, refreshToken: {token}, params: {{ audience: shop }} }}'
    )


async def test_a_rotated_token_outlasts_restarts_and_gives_way_to_a_new_one(flow, web):
    server = RotatingServer(web)
    assert [(await flow(refreshing("refresh-first"))).outputs for _ in range(3)] == [[1], [2], [3]]
    assert form_of(web.requests[0]) == {
        "grant_type": "refresh_token",
        "refresh_token": "refresh-first",
        "client_id": "me",
        "audience": "shop",
    }
    server.refresh = "refresh-by-hand"
    assert "put a new one in refreshToken" in (await flow(refreshing("refresh-first"))).error
    assert (await flow(refreshing("refresh-by-hand"))).outputs == [4]


async def test_replicas_renew_one_at_a_time_and_share_the_result(replica, fetch, web):
    server, state = RotatingServer(web), SharedStore()
    services = [await replica(state) for _ in range(3)]
    for expected in b"1", b"3":
        assert set(await asyncio.gather(*(fetch(each, web.url) for each in services * 5))) == {(200, expected)}
        server.given += 1  # the access token is revoked
    assert server.refused == 0


async def test_a_token_is_not_relied_on_until_its_successor_is_saved(replica, fetch, web):
    server, state = RotatingServer(web), SharedStore()
    service, state.refuses_tokens = await replica(state), True
    with pytest.raises(TaskError, match="cannot be saved"):
        await fetch(service, web.url)
    assert [request.path for request in web.requests] == ["/token"]
    state.refuses_tokens = False
    assert (await fetch(service, web.url), server.refused) == ((200, b"2"), 0)


async def test_a_service_account_signs_an_assertion(flow, project, web):
    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    project.write("key.json", json.dumps({"private_key": pem.decode(), "private_key_id": "k1"}))
    web.on("/token", Reply({"access_token": "signed-in"}))
    web.on("/", lambda request: Reply(request.headers["Authorization"]))
    grant = 'tokenUrl: "${WEB}/token", clientId: a@b.test, privateKey: key.json, scope: read, claims: { sub: c@b.test }'
    assert (await flow(f"oauth2: {{ {grant} }}")).outputs == ["Bearer signed-in"]
    form = form_of(web.requests[0])
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    claims = jwt.decode(form["assertion"], key.public_key(), ["RS256"], audience=f"{web.url}/token", issuer="a@b.test")
    assert (claims["sub"], claims["scope"], jwt.get_unverified_header(form["assertion"])["kid"]) == (
        "c@b.test",
        "read",
        "k1",
    )


LOGIN = 'baseUrl: "${WEB}", login: { url: login, form: { user: ann, pin: pa55word } }'


@pytest.mark.parametrize(
    "refusal",
    [Reply(status=401), *(Reply(status=302, headers={"Location": to}) for to in ("/login?next=/", "/users/sign_in"))],
)
async def test_a_login_keeps_its_cookies_and_signs_in_again(flow, web, other, refusal):
    def session(name):
        return Reply(status=303, headers={"Location": "/home", "Set-Cookie": [f"sid={name}; HttpOnly", "lang=en"]})

    web.on("/login", session("old"), session("new"))
    web.on("/", lambda request: Reply(1) if "sid=new" in request.headers["Cookie"] else refusal)
    other.on("/", Reply(2))
    assert (await flow(LOGIN, f"{GET}, {GET}, {{ httpget: '{other.url}' }}")).outputs == [2]
    assert [form_of(r) for r in web.requests if r.path == "/login"] == [{"user": "ann", "pin": "pa55word"}] * 2
    assert other.requests[0].headers["Cookie"] is None


async def test_a_login_sends_its_token_as_a_bearer_and_masks_it(flow, web):
    web.on("/login", Reply({"data": {"token": "t0ken-value"}}))
    web.on("/", lambda request: Reply(request.headers["Authorization"], 400))
    done = await flow('login: { url: "${WEB}/login", json: { key: pa55word }, token: data.token }')
    assert (web.requests[1].headers["Authorization"], done.error[-12:]) == ("Bearer t0ken-value", '"Bearer ***"')


@pytest.mark.parametrize(
    ("answer", "said"), [(Reply("bad pin pa55word", 403), 'answered 403: "bad pin ***"'), (Reply({}), "set no cookie")]
)
async def test_a_login_that_fails_says_why(flow, web, answer, said):
    web.on("/login", answer)
    assert said in (await flow(LOGIN)).error


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
async def test_mutual_tls(opened, fetch, tmp_path, web, version):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, context.maximum_version = ssl.CERT_REQUIRED, version
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client = authority.issue_cert("client.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    identity = ClientCert(cert="client.pem", key=client.private_key_pem.bytes().decode())
    with Web(context) as server:
        server.on("/", Reply(b"in"))
        assert await fetch(await opened(ca_certs="ca.pem", client_cert=identity), server.url) == (200, b"in")
        with pytest.raises(TaskError, match="wants a client certificate"):
            await fetch(await opened(ca_certs="ca.pem"), server.url)


@pytest.mark.parametrize(
    ("service", "said"),
    [
        ("oauth2: { tokenUrl: 'http://a.test', clientId: a }", "needs 'clientSecret'"),
        ("oauth2: { tokenUrl: 'http://a.test', clientId: a, privateKey: none.pem }", "none.pem"),
        ("login: { url: 'http://a.test' }", "either 'form' or 'json'"),
        ("clientCert: { cert: foopipes.yml }", "as PEM"),
    ],
)
def test_a_sign_in_that_cannot_work_is_refused_at_load(project, service, said):
    [problem] = project.problems(f"services: {{ api: {{ type: http, {service} }} }}")
    assert said in problem
