import pytest

WHEN = "when: [{ topic: in }]"
EXPECT = "expect: { status: completed }"


@pytest.fixture(autouse=True)
def config(suite):
    suite.config("{ publish: out }", "services: { poll: { type: scheduler, interval: 1m } }", "poll, { queue: in }")


def test_every_mistake_is_told_at_once_with_its_position_and_the_nearest_name(suite):
    suite.project.write(
        "a.test.yml",
        """
        cases:
          - name: one
            when: [{ topik: in }]
            expect: { status: complete }
          - name: two
            when: [{ topic: in }, { wait: 5 }]
            expect:
              publishd: []
              files: [{ path: a }]
        """,
    )
    assert suite.problems() == [
        "a.test.yml:3:14: 'when' has no key 'topik'; did you mean 'topic'?",
        "a.test.yml:4:23: status: 'complete' is not one of completed, aborted, running, failed; "
        "did you mean 'completed'?",
        "a.test.yml:6:35: wait: the duration 5 needs a unit, such as 5s or 5ms",
        "a.test.yml:8:7: 'expect' has no key 'publishd'; did you mean 'published'?",
        "a.test.yml:9:17: 'files' has no key 'path'; it takes file, data, text, lines",
    ]


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("{}", "expects nothing"),
        ("{ inOrder: true }", "expects nothing"),
        ("{ status: completed, published: }", "write [] to expect none"),
        ("{ published: [{ topic: }] }", "cannot fail"),
        ("{ published: [{ metadata: {} }] }", "cannot fail"),
        ("{ published: [{ data: { $contains: {} } }] }", "cannot fail"),
        ("{ published: [{ topic: { $matches: '.*' } }] }", "cannot fail"),
        ("{ logged: [] }", "cannot fail"),
        ("{ answers: [] }", "without a `webhook` event"),
        ("{ outputs: [] }", "without an `invoke` event"),
        ("{ published: [{ data: { $contain: a } }] }", "did you mean '$contains'?"),
        ("{ published: [{ data: { $matches: '(' } }] }", "unterminated subpattern"),
        ("{ runs: [{ pipeline: mian }] }", "did you mean 'main'?"),
        ("{ stored: [{ store: stat }] }", "did you mean 'state'?"),
    ],
)
def test_an_expectation_that_is_wrong_or_cannot_fail_is_refused(suite, expect, said):
    [problem] = suite.problems(f"{WHEN}, expect: {expect}")
    assert said in problem


@pytest.mark.parametrize(
    ("event", "said"),
    [
        ("{ topic: inn }", "no pipeline subscribes to the topic 'inn'; did you mean 'in'?"),
        ("{ tick: pol }", "did you mean 'poll'?"),
        ("{ invoke: mian }", "did you mean 'main'?"),
        ("{ webhook: a }", "no pipeline has an httplistener"),
        ("{ drop: a.csv }", "no filewatcher takes a.csv"),
        ("{ line: a }", "`line` needs one tail"),
        ("{ wait: 1s }", "holds no trigger"),
        ("{ topic: in, tick: poll }", "exactly one of"),
        ("{ topic: in, body: 1 }", "'body' does not go with 'topic', which takes data"),
        ("{ topic: in, data: { $file: none.json } }", "No such file"),
        ("{ topic: in, data: { $contains: a } }", "only under `expect`"),
    ],
)
def test_an_event_that_cannot_happen_is_refused(suite, event, said):
    [problem] = suite.problems(f"when: [{event}], {EXPECT}")
    assert said in problem


@pytest.mark.parametrize(("text", "said"), [("", "needs 'cases'"), ("cases: []", "is empty"), ("- a", "under `cases`")])
def test_a_file_with_no_cases_is_refused(suite, text, said):
    suite.project.write("a.test.yml", text)
    assert said in suite.problems()[0]


def test_data_is_never_scanned_for_bindings_or_variables(suite):
    data = "{ '#{key}': '${HOME} #{a', code: 007, ref: { $ref: a }, kept: { $exactly: { $file: a } } }"
    found = '{ $matches: \'"#.key.":"[$].HOME. #.a","code":"007",.*"kept":."[$]file"\' }'
    assert not suite.failure(f"when: [{{ topic: in, data: {data} }}], expect: {{ published: [{{ data: {found} }}] }}")


def test_the_config_sees_only_the_variables_of_the_test(suite, monkeypatch):
    monkeypatch.setenv("REGION", "real")
    suite.config("{ publish: '${REGION}' }")
    assert "REGION is not set; give it under `env`" in suite.problems(f"{WHEN}, {EXPECT}")[0]
    case = f"env: {{ REGION: own }}, {WHEN}, expect: {{ published: [{{ topic: own }}] }}"
    assert not suite.failure(case, head="env: { REGION: shared }")


def test_a_file_saved_on_windows_is_read_the_same(suite):
    text = f"cases:\r\n  - name: it\r\n    {WHEN}\r\n    expect: {{ staus: failed }}\r\n"
    suite.project.write("a.test.yml", text.encode("utf-8-sig"))
    assert suite.problems() == ["a.test.yml:4:15: 'expect' has no key 'staus'; did you mean 'status'?"]
