import base64
import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.admin.masking.credentials import without_credentials
from foopipes.admin.masking.payloads import PREVIEW_CHARACTERS, payload
from foopipes.admin.masking.unmasking import unmasked
from foopipes.admin.shapes import RefusedError
from foopipes.core.item import Item
from foopipes.core.secrets import Secrets
from tests.support.history import stored_history
from tests.support.web import Reply, web  # noqa: F401


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ({"user": "bob:pw"}, {"user": "bob:***"}),
        ({"user": "sk_live:"}, {"user": "***:"}),
        ({"user": "${NAME:-bob}:pw"}, {"user": "${NAME:-bob}:***"}),
        ({"password": 123}, {"password": "***"}),
        ({"headers": {"Authorization": "Bearer abc"}}, {"headers": {"Authorization": "Bearer ***"}}),
        ({"headers": {"Cookie": "a=longsecret; session=${S}"}}, {"headers": {"Cookie": "a=***; session=${S}"}}),
        ({"url": "http://${U}:p@ss@h/?api_key=k&a=1"}, {"url": "http://${U}:***@h/?api_key=***&a=1"}),
        (
            {"args": ["--password=pw", "Authorization: Basic eA"]},
            {"args": ["--password=***", "Authorization: Basic ***"]},
        ),
        ({"url": "http://h/${API_TOKEN:-fallback}"}, {"url": "http://h/${API_TOKEN:-***}"}),
        ({"url": "amqp://u:${PASS}@h:1/?token=#{token}&pageToken=first"}, None),
        ({"headers": {"Authorization": "Bearer ${TOKEN}"}, "user": "#{metadata:user}", "maxTokens": 5}, None),
    ],
)
def test_a_written_credential_is_masked_and_a_reference_is_not(written, shown):
    assert without_credentials(written, Secrets()) == (shown or written)


async def test_no_answer_and_no_history_holds_a_secret(serve, project, web):  # noqa: F811
    web.on("*", lambda request: Reply(f"{request.target} {request.headers}".encode(), 403))
    project.env["API_TOKEN"] = "hunter2 env"
    config = f"""
        pipelines:
          - id: main
            when: [{{ queue: in }}]
            do:
              - {{ select: $, password: hunter2-field, env: "${{API_TOKEN}}" }}
              - {{ report: "#{{$}}", code: "#{{env}}" }}
              - httpget: "{web.url.replace("//", "//bob:hunter2-url@")}/?t=${{API_TOKEN}}"
                headers: {{ X-Api-Key: hunter2-header }}
          - {{ id: escaped, do: [{{ httpget: "{web.url}", user: "bob:hunter2\\x41user" }}] }}
          - {{ id: output, do: [{{ text: "${{API_TOKEN}}" }}] }}
    """
    async with serve(config) as api:
        async with api.session.get(api.url("pipelines/main/tap"), headers=api.authorization) as tap:
            await api.settle("in", {"note": "hunter2-header"})
            shown = [await tap.content.readline()]
        [letter] = await api.items("dead-letters")
        paths = ["pipelines", "pipelines/main/source", "pipelines/escaped/source", "runs", f"runs/{letter['runId']}"]
        paths += ["dead-letters", f"dead-letters/{letter['id']}", "flow", "stats", "status", "/metrics"]
        shown += [(await api.ask("GET", path)).body for path in paths]
        shown += [(await api.ask("POST", f"pipelines/{id_}/call")).body for id_ in ("main", "escaped", "output")]
        assert await api.items("dead-letters", ql="data==*hunter2*") == []
    shown += stored_history(project)
    assert web.requests[0].headers["X-Api-Key"] == "hunter2-header" and "403" in letter["error"]["message"]
    assert [text for text in shown if b"hunter2" in text] == []


async def test_a_definition_that_is_read_and_put_back_keeps_its_credentials(serve, web):  # noqa: F811
    web.on("*", Reply({}))
    steps = [{"httpget": f"{web.url}/{n}", "headers": {"Authorization": f"Bearer secret-{n}"}} for n in "ab"]
    async with serve("pipelines: []") as api:
        shown = await api.ok("POST", "pipelines", {"name": "made", "do": steps})
        first, second = shown["do"]
        assert first["headers"] == second["headers"] == {"Authorization": "Bearer ***"}
        assert (await api.refusal("POST", "pipelines", {**shown, "name": "copy"}))[0] == 422
        both_changed = [{**step, "retries": 1} for step in (second, first)]
        assert (await api.refusal("PUT", "pipelines/made", {**shown, "do": both_changed}))[0] == 422
        await api.ok("PUT", "pipelines/made", {**shown, "do": ["log", second, {**first, "retries": 1}]})
        await api.ok("POST", "pipelines/made/call")
        await api.ok("POST", "pipelines", {"name": "redacts", "do": [{"set": "card", "value": "***"}]})
    sent = [(request.path, request.headers["Authorization"]) for request in web.requests]
    assert sent == [("/b", "Bearer secret-b"), ("/a", "Bearer secret-a")]


async def test_an_edited_dead_letter_is_replayed_with_its_secrets(serve, project):
    project.env["API_TOKEN"] = "hunter2"
    config = """
        config: { token: "${API_TOKEN}" }
        pipelines: [{ when: [{ queue: in }], do: [{ assert: obj.ok }], to: [{ file: out.jsonl, append: true }] }]
    """
    real = {"ok": False, "url": "/?t=hunter2", "headers": {"Authorization": "Basic eA"}}
    async with serve(config) as api:
        await api.settle("in", real)
        [letter] = await api.items("dead-letters")
        path, shown = f"dead-letters/{letter['id']}/replay", letter["data"]
        status, detail = await api.refusal("POST", path, {"data": {**shown, "url": shown["url"] + "&a=1"}})
        assert (status, "$.url" in detail) == (422, True)
        await api.ok("POST", path, {"data": {**shown, "ok": True}})
        await api.inside.idle()
    assert project.lines("out.jsonl") == [{**real, "ok": True}]


def knowing(*values):
    secrets = Secrets()
    for value in values:
        secrets.add(value)
    return secrets


TEXTS = st.sampled_from(["plain", "secret-1", "secret-2", "in secret-1", "own ***"])
VALUES = st.recursive(TEXTS | st.integers(0, 1), lambda v: st.lists(v) | st.dictionaries(TEXTS, v), max_leaves=10)


@given(VALUES)
def test_what_was_shown_is_restored_exactly(real):
    shown = knowing("secret-1", "secret-2").mask_value(real)
    assert unmasked(copy.deepcopy(shown), shown, real) == real


@given(st.lists(TEXTS, max_size=5), st.data())
def test_moved_members_keep_their_own_secrets_or_are_refused(texts, data):
    real = [{"n": n % 3, "text": text} for n, text in enumerate(texts)]
    mask = knowing("secret-1", "secret-2").mask_value
    kept = data.draw(st.permutations(real))[: data.draw(st.integers(0, 5))]
    try:
        restored = unmasked(mask(kept), mask(real), real)
    except RefusedError:
        assert len({str(mask(member)) for member in real}) < len(real)
    else:
        assert sorted(map(str, restored)) == sorted(map(str, kept))


@given(st.integers(PREVIEW_CHARACTERS - 40, PREVIEW_CHARACTERS), st.sampled_from([str, str.encode, lambda t: {t: 1}]))
def test_a_preview_never_cuts_a_secret_in_half(before, form):
    shown = payload(Item(form("x" * before + "hunter2" * 4 + "x" * 99)), knowing("hunter2" * 4), whole=False)
    assert shown["truncated"] and "hu" not in str(shown["data"])


def test_a_secret_in_binary_data_is_masked():
    shown = payload(Item(b"\xff hunter2"), knowing("hunter2"), whole=True)
    assert base64.b64decode(shown["data"]["base64"]) == b"\xff ***"
