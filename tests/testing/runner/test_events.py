import pytest

from foopipes.runtime.triggers import RunningTrigger
from foopipes.testing.runner import trial

OUT = "{ publish: out }"


def test_the_clock_moves_only_in_a_wait_and_starts_where_the_case_says(suite):
    suite.config(
        "{ set: now, value: '#{metadata:now}', publish: out }",
        "services: { s: { type: scheduler, cron: '@daily' } }",
        "s",
    )
    assert not suite.failure("""
        now: 2030-05-01T12:00:00+02:00, when: [{ tick: s }, { tick: s }, { wait: 400d }, { tick: s }],
        expect: { published: [{ at: 0s }, { data: { time: "2030-05-01T10:00:00.000Z", now: { $matches: ^2030 } } },
                              { at: 400d }] }
    """)


def test_a_deferred_message_arrives_after_the_last_event_unless_the_case_ends_there(suite):
    suite.project.config("""
        pipelines:
          - { id: first, when: [{ queue: in }], to: [{ publish: later, defer: 90d }] }
          - { id: second, when: [{ queue: later }], to: [log] }
    """)
    assert not suite.failure("when: [{ topic: in }], expect: { runs: [{ at: 0s }, { pipeline: second, at: 90d }] }")
    assert not suite.failure("when: [{ topic: in }, { wait: 89d }], finish: false, expect: { runs: [{}] }")


def test_dedupe_forgets_as_time_passes(suite):
    suite.config(f"{{ dedupe, for: 1d }}, {OUT}")
    when = "[{ topic: in }, { wait: 23h }, { topic: in }, { wait: 25h }, { topic: in }]"
    assert not suite.failure(f"when: {when}, expect: {{ published: [{{ at: 0s }}, {{ at: 48h }}], stored: [] }}")


def test_the_error_section_and_the_announcement_of_a_failure_run(suite):
    suite.project.config("""
        pipelines:
          - { id: main, when: [{ queue: in }], do: [{ log: "#{absent}" }], error: [{ publish: alert }] }
          - { id: watch, when: [{ queue: pipeline.failed }], to: [{ log: "#{pipeline} failed" }] }
    """)
    expect = "{ status: failed, published: [{ topic: alert }], logged: [main failed] }"
    assert not suite.failure(f"when: [{{ topic: in }}], expect: {expect}")


def test_started_is_sent_only_when_the_case_sends_it(suite):
    suite.config(OUT, when="{ queue: started }, { queue: in }")
    assert not suite.failure("when: [{ topic: in }], expect: { published: [{}] }")


def test_lines_and_datagrams_reach_their_pipelines(suite):
    services = "services: { t: { type: tail, filename: a.log }, u: { type: udplistener, port: 5514 } }"
    suite.config(f"lines, {OUT}", services, "t, u")
    assert not suite.failure("""
        when: [{ line: 12 }, { trigger: u, data: { $bytes: ping } }],
        expect: { published: [{ data: "12" }, { data: ping }] }
    """)


def test_a_broker_and_an_index_are_not_contacted(suite):
    services = "services: { queue: { type: rabbitmq, group: g }, es: { type: elasticsearch, url: 'http://es.test' } }"
    steps = "{ load: es, index: i, key: '#{metadata:headers.key}' }, { delete: es, index: i, key: k }, " + OUT
    suite.config(steps, services, "{ existingQueue: legacy }")
    assert not suite.failure("""
        given: { stored: [{ store: es, index: i, key: k, data: { a: 1 } }] },
        when: [{ topic: legacy, headers: { key: k } }],
        expect: { published: [{ data: { a: 1 } }], stored: [], deadLetters: [] }
    """)


def test_a_webhook_is_parsed_and_answered_by_the_real_listener(suite):
    hook = "services: { hook: { type: httplistener, path: 'a/{id}', responseBody: auto } }"
    suite.config("{ select, id: '#{route.id}', q: '#{query.q}', n: '#{body.n}' }", hook, "hook")
    assert not suite.failure("""
        when: [
          { webhook: "/a/å 1?q=2", body: n=3, headers: { Content-Type: application/x-www-form-urlencoded } },
          { webhook: a/1, body: "{", headers: { Content-Type: application/json } },
          { webhook: a/1, method: get }],
        expect: { status: failed, answers: [
          { status: 200, body: { id: å 1, q: "2", n: "3" } }, { status: 400 }, { status: 500 }] }
    """)


def test_a_webhook_that_is_too_large_is_refused(suite):
    suite.config("log", "services: { hook: { type: httplistener, maxBodySize: 1kb } }", "hook")
    suite.project.write("large", b"a" * 3_000_000)
    assert not suite.failure("when: [{ webhook: /, body: { $file: large } }], expect: { answers: [{ status: 413 }] }")


@pytest.mark.parametrize(
    "how",
    [
        *(f"scheme: {scheme}" for scheme in ("github", "stripe", "slack", "standard-webhooks")),
        "header: X-Sig, prefix: v=",
        "header: X-Sig, algorithm: sha1, encoding: base64",
    ],
)
def test_a_request_is_signed_in_the_way_of_its_listener(suite, how):
    suite.config("log", f"services: {{ h: {{ type: httplistener, signature: {{ secret: cmlnaHQ, {how} }} }} }}", "h")
    assert not suite.failure("""
        when: [{ webhook: /, body: a, signWith: cmlnaHQ }, { webhook: /, body: a, signWith: d3Jvbmc }, { webhook: / }],
        expect: { answers: [{ status: 202 }, { status: 401 }, { status: 401 }] }
    """)


@pytest.mark.parametrize("step", ["{ publish: in }", "{ publish: in, defer: 1s }"])
def test_a_config_that_never_comes_to_rest_fails_the_case(suite, monkeypatch, step):
    monkeypatch.setattr(trial, "MOST_RUNS", 100)
    suite.config(step)
    assert "limit of 100 runs" in suite.failure("when: [{ topic: in }], expect: { status: completed }")


def test_a_script_that_never_returns_fails_the_case(suite):
    suite.config("{ script: 'while True: pass' }")
    assert "real time" in suite.failure("when: [{ topic: in }], expect: { status: completed }", timeout=0.2)


def test_an_event_that_meets_an_unexpected_error_fails_the_case(suite, monkeypatch):
    async def fail(*_):
        raise KeyError("unexpected")

    monkeypatch.setattr(RunningTrigger, "call", fail)
    suite.config(OUT, "services: { s: { type: scheduler, cron: '@daily' } }", "s")
    assert "KeyError('unexpected')" in suite.failure("when: [{ tick: s }], expect: { published: [] }")
