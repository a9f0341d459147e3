import pytest

EVERYTHING = """
    { publish: out, defer: 5m, headers: { X-Kind: a } }, { store: state, index: i, key: "#{id}" }, { file: a.json },
    { log: hello }, { report: noted, code: C }, { command: make, args: all, stdin: true },
    { http: "https://a.test/x?n=1", method: post }, { exit: 0 }
"""
CASE = """
    given: { http: [{ url: "https://a.test/x", body: 5 }], commands: [{ command: make }] },
    when: [{ invoke: main, data: { id: 1.5 } }], expect: { %s }
"""
IN = "when: [{ topic: in, data: [1, a] }]"


@pytest.mark.parametrize(
    ("expect", "right", "wrong"),
    [
        ("status: %s", "completed", "aborted"),
        ("published: [{ topic: out, data: { id: %s } }]", "1.5", "2"),
        ("published: [{ defer: %s, headers: { x-kind: a } }]", "5m", "4m"),
        ("published: [%s]", "{}", ""),
        ("published: [%s]", "{}", "{}, {}"),
        ("stored: [{ index: i, key: %s }]", "1.5", "1.50"),
        ("files: [{ file: a.json, data: %s }]", "{ id: 1.5 }", "{}"),
        ("files: [{ text: %s }]", "'{\"id\":1.5}'", "{ $contains: name }"),
        ("requests: [{ method: post, url: 'https://a.test/x', query: { n: %s } }]", "1", "2"),
        ("requests: [{ body: { id: 1.5 }, headers: { %s: null } }]", "Cookie", "Content-Type"),
        ("commands: [{ command: make, args: [%s], stdin: { id: 1.5 }, cwd: . }]", "all", "none"),
        ("deadLetters: [{ reason: %s }]", "unrouted", "failed"),
        ("runs: [{ pipeline: main, infos: [{ code: C, message: %s }] }]", "note", "other"),
        ("outputs: [%s]", "5", "'5'"),
        ("logged: [%s]", "hell", "bye"),
        ("exitCode: %s", "0", "1"),
    ],
)
def test_each_expectation_passes_on_the_truth_and_fails_on_anything_else(suite, expect, right, wrong):
    suite.config(" ".join(EVERYTHING.split()))
    assert not suite.failure(CASE % (expect % right))
    assert suite.failure(CASE % (expect % wrong)).startswith("a.test.yml:2:")


def test_order_is_checked_only_on_request(suite):
    suite.config("{ select: '[*]', publish: out }")
    case = IN + ", expect: { published: [{ data: a }, { data: 1 }], inOrder: %s }"
    assert not suite.failure(case % "false")
    assert "- data: a\n  + data: 1" in suite.failure(case % "true")


@pytest.mark.parametrize(
    "silent", ["published: []", "status: completed", "runs: [{ pipeline: main }]", "deadLetters: []"]
)
def test_a_failed_run_fails_a_case_that_does_not_expect_it_and_its_error_is_shown(suite, silent):
    suite.config("{ log: '#{absent}' }")
    assert "#{absent} has no value" in suite.failure(f"{IN}, expect: {{ {silent} }}")


@pytest.mark.parametrize("stated", ["status: failed", "runs: [{ error: absent }]", "deadLetters: [{ task: log }]"])
def test_a_failure_that_is_stated_passes(suite, stated):
    suite.config("{ log: '#{absent}' }")
    assert not suite.failure(f"{IN}, expect: {{ {stated} }}")


def test_a_failed_tick_is_a_dead_letter(suite):
    suite.config("{ log: '#{absent}' }", "services: { poll: { type: scheduler, interval: 1m } }", "poll")
    assert "topic: poll" in suite.failure("when: [{ tick: poll }], expect: { deadLetters: [] }")


def test_an_item_that_was_set_aside_must_be_stated(suite):
    suite.config("{ select: '[*]' }, { log: '#{$|int}' }", options="continueOnError: true,")
    assert "an item failed" in suite.failure(f"{IN}, expect: {{ status: completed }}")
    assert not suite.failure(f"{IN}, expect: {{ runs: [{{ failedItems: 1 }}] }}")


def test_a_refused_webhook_must_be_stated(suite):
    suite.config("log", "services: { hook: { type: httplistener, path: orders } }", "hook")
    assert "status: 404" in suite.failure("when: [{ webhook: order }], expect: { published: [] }")


def test_an_exit_code_must_be_stated_and_nothing_happens_after_it(suite):
    suite.config("{ exit: 3 }")
    assert "gave the code 3" in suite.failure(f"{IN}, expect: {{ status: completed }}")
    assert "has stopped" in suite.failure("when: [{ topic: in }, { topic: in }], expect: { exitCode: 3 }")


def test_a_secret_from_a_file_is_masked_and_one_from_the_test_is_shown(suite):
    suite.project.write("token", "from-disk")
    suite.config("{ httpget: 'https://a.test/${file:token}/${API_KEY}' }")
    failure = suite.failure(f"env: {{ API_KEY: from-test }}, {IN}, expect: {{ requests: [] }}")
    assert "https://a.test/***/from-test" in failure
