import base64
import gzip
import hmac
import json
from typing import NamedTuple

import pytest

from foopipes.api import ArgumentError, clock
from foopipes.connectors.listener.signatures import Signature


class Example(NamedTuple):
    secret: str
    time: int
    headers: dict
    body: bytes


STRIPE_EVENT = {
    "id": "evt_123",
    "object": "event",
    "account": "acct_123",
    "api_version": "2017-05-25",
    "created": 1533204620,
    "data": {
        "object": {
            "id": "cus_123",
            "object": "customer",
            "created": 123456789,
            "email": "test@stripe.com",
            "livemode": False,
            "metadata": {},
        }
    },
    "livemode": False,
    "pending_webhooks": 1,
    "request": {"id": "req_123", "idempotency_key": "idempotency-key-123"},
    "type": "customer.created",
}

# The providers' own test values: GitHub's and Slack's from their guides to validating requests, Stripe's from the
# tests of stripe-dotnet (its guide shows no secret), and Standard Webhooks' from the tests of its reference libraries.
PUBLISHED = {
    "github": Example(
        "It's a Secret to Everybody",
        0,
        {"X-Hub-Signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"},
        b"Hello, World!",
    ),
    "stripe": Example(
        "webhook_secret",
        1533204620,
        {
            "Stripe-Signature": "t=1533204620,v1=2220f87ef101a04665f11cdf770523143f875572008577fa0f20882ddb9cc3c7,"
            "v0=63f3a72374a733066c4be69ed7f8e5ac85c22c9f0a6a612ab9a025a9e4ee7eef"
        },
        json.dumps(STRIPE_EVENT, indent=2).encode() + b"\n",
    ),
    "slack": Example(
        "8f742231b10e8888abcd99yyyzzz85a5",
        1531420618,
        {
            "X-Slack-Request-Timestamp": "1531420618",
            "X-Slack-Signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
        },
        b"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V"
        b"&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text="
        b"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN"
        b"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
    ),
    "standard-webhooks": Example(
        "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw",
        1614265330,
        {
            "webhook-id": "msg_p5jXN8AQM9LWM0D4loKWxJek",
            "webhook-timestamp": "1614265330",
            "webhook-signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=",
        },
        b'{"test": 2432232314}',
    ),
}


async def status(hooks, scheme, **changes):
    example = PUBLISHED[scheme]._replace(**changes)
    outlet = await hooks.listen(signature=Signature(scheme=scheme, secret=example.secret))
    with clock.replaced(lambda: example.time):
        response = await hooks.send(body=example.body, headers=example.headers)
    assert len(outlet.items) == (response.status == 202)
    return response.status


@pytest.mark.parametrize("scheme", PUBLISHED)
async def test_the_providers_example_passes_and_no_change_to_it_does(hooks, scheme):
    example = PUBLISHED[scheme]
    assert await status(hooks, scheme) == 202
    assert await status(hooks, scheme, body=example.body + b" ") == 401
    assert await status(hooks, scheme, secret="whsec_b3RoZXI=") == 401
    for name, value in example.headers.items():
        others = {other: text for other, text in example.headers.items() if other != name}
        assert await status(hooks, scheme, headers=others) == 401
        for wrong in ("", "å", f"9{value}", value[:8]):
            assert await status(hooks, scheme, headers={**others, name: wrong}) == 401


@pytest.mark.parametrize("scheme", ["stripe", "slack", "standard-webhooks"])
@pytest.mark.parametrize(("age", "expected"), [(300, 202), (301, 401), (-300, 202), (-301, 401)])
async def test_a_timestamp_must_be_within_five_minutes(hooks, scheme, age, expected):
    assert await status(hooks, scheme, time=PUBLISHED[scheme].time + age) == expected


@pytest.mark.parametrize(
    ("scheme", "old", "new", "expected"),
    [
        ("stripe", "v1=", "v1=00ff,v1=", 202),
        ("stripe", "v1=", "v0=", 401),
        ("standard-webhooks", "v1,", "v1,AAAA v1a,!! v1,", 202),
        ("standard-webhooks", "v1,", "v2,", 401),
        ("standard-webhooks", "webhook-", "svix-", 202),
    ],
)
async def test_one_signature_of_the_right_version_is_enough(hooks, scheme, old, new, expected):
    headers = {name.replace(old, new): value.replace(old, new) for name, value in PUBLISHED[scheme].headers.items()}
    assert await status(hooks, scheme, headers=headers) == expected


@pytest.mark.parametrize(
    ("options", "sign"),
    [
        ({}, lambda body: hmac.digest(b"s", body, "sha256").hex().upper()),
        ({"algorithm": "sha1", "prefix": "sha1="}, lambda body: "sha1=" + hmac.digest(b"s", body, "sha1").hex()),
        ({"encoding": "base64"}, lambda body: base64.b64encode(hmac.digest(b"s", body, "sha256")).decode()),
    ],
)
async def test_a_header_signs_the_bytes_as_they_were_sent(hooks, options, sign):
    outlet = await hooks.listen(signature=Signature(header="X-Sig", secret="s", **options))
    sent = gzip.compress(b"[1]")
    for signed, expected in ((b"[1]", 401), (sent, 202)):
        headers = {"Content-Encoding": "gzip", "x-sig": sign(signed)}
        assert (await hooks.send("", sent, "application/json", headers)).status == expected
    assert [data["body"] for data in outlet.data] == [[1]]


async def test_a_signature_may_come_as_the_authorization_which_the_pipeline_still_never_sees(hooks):
    outlet = await hooks.listen(signature=Signature(header="Authorization", secret="s", prefix="HMAC "))
    headers = {"Authorization": "HMAC " + hmac.new(b"s", b"[1]", "sha256").hexdigest()}
    assert (await hooks.send("", b"[1]", "application/json", headers)).status == 202
    assert "authorization" not in outlet.data[0]["headers"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scheme": "github", "secret": ""}, "empty"),
        ({"secret": "s"}, "needs a `scheme` or a `header`"),
        ({"scheme": "github", "secret": "s", "prefix": "x"}, "only a `secret`"),
        ({"scheme": "standard-webhooks", "secret": "whsec_"}, "base64"),
        ({"scheme": "standard-webhooks", "secret": "not base64!"}, "base64"),
    ],
)
def test_a_signature_that_could_not_protect_is_refused_at_load(options, cause):
    with pytest.raises(ArgumentError, match=cause):
        Signature(**options).checker()


async def test_a_token_must_come_as_a_bearer(hooks):
    outlet = await hooks.listen(token="open-sesame")
    for wrong in ("", "Bearer", "Bearer open", "Bearer å", "Basic open-sesame", "open-sesame"):
        response = await hooks.send(body=b"{oops", content_type="application/json", headers={"Authorization": wrong})
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await hooks.send(headers={"Authorization": "bearer open-sesame"})).status == 202
    assert len(outlet.data) == 1


async def test_an_empty_token_does_not_open_the_listener(hooks):
    with pytest.raises(ArgumentError, match="empty"):
        await hooks.listen(token="")
