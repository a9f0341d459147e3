import re
import subprocess
import sys
import time
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foopipes.api import LimitError, Regex, parse_json
from foopipes.core import patterns
from tests.support.waiting import wait_until

SLOW, SLOW_TEXT = "^(a|aa)+$", "a" * 80 + "!"
PIECES = r"""a b A 1 é ß - ] [ [^ ^ $ . * + ? | ( ) (?: (?= (?<! (?i: (?x: (?P<n> (?P=n) \1 \w \W \s \S \d \b \B \Z
    { } {2} {1,2} {,} {e} , [:alpha:] && || -- \x41 \- \] # (?#c) \\"""


def found(compiled, text):
    return [(match.span(), match.groups()) for match in compiled.finditer(text)]


def as_re_reads_it(pattern):
    with warnings.catch_warnings(action="ignore"):
        return re.compile(pattern)


@pytest.fixture
def short_limit(monkeypatch):
    monkeypatch.setattr(patterns, "PATTERN_SECONDS", 0.1)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("a{e}|/{id}", "a{e} /{id}"),
        ("[[:alpha:]]", "a :]"),
        (r"\w+", "m² e\u0301"),
        (r"(?a)\w+\b", "på"),
        (r"[^\W\d]+\b", "a1 ½é"),
        (r"\s", "\x1c\xa0"),
        ("(?i)ß", "ss ß"),
        ("[a&&b]", "a&"),
        ("(?x) a # [ {e}\n \xa0", "a\xa0"),
        ("|a", "aa"),
        ("^a|(?<=a)b", "aab"),
    ],
)
def test_a_pattern_means_what_it_does_to_re(pattern, text):
    assert found(Regex(pattern), text) == found(as_re_reads_it(pattern), text) != []


@settings(max_examples=500, deadline=None, derandomize=True)
@given(
    st.sampled_from(["", "(?i)", "(?x)", "(?a)", "(?m)"]),
    st.lists(st.sampled_from([*PIECES.split(), " ", "\n"]), max_size=6).map("".join),
    st.text("abA1éß²\u0301_ \n\x1c-[]{}e:&|#", max_size=6),
)
def test_so_does_any_other(flags, pattern, text):
    try:
        expected = found(as_re_reads_it(flags + pattern), text)
    except re.error:
        return
    assert found(Regex(flags + pattern), text) == expected


@pytest.mark.parametrize(
    "pattern", ["(?:a{999}){999}", "(" * 40 + "a" + ")+" * 40, "(" * 50_000, "a" * 100_001], ids=len
)
def test_a_pattern_that_would_take_all_memory_is_refused(pattern):
    with pytest.raises(ValueError, match="than the limit"):
        Regex(pattern)


def test_the_time_between_two_matches_does_not_count(short_limit):
    matches = Regex("a").finditer("a" + " " * 10_000 + "a")
    first, until = next(matches), time.process_time() + 0.3
    while time.process_time() < until:
        pass
    assert [first.start(), *(match.start() for match in matches)] == [0, 10_001]


@pytest.mark.parametrize(
    "step",
    [
        f"{{ where: '[0].text', matches: '{SLOW}' }}",
        """{ where: '[0].text', matches: "#{[0].pattern}" }""",
        """{ where: "$[?match(@.text, '(a|aa)+')]" }""",
        "{ where: '$[?search(@.text, @.pattern)]' }",
    ],
)
async def test_a_slow_search_fails_only_its_item(project, short_limit, step):
    slow, quick = [{"text": SLOW_TEXT, "pattern": SLOW}], [{"text": "aaa", "pattern": SLOW}]
    flow = await project.flow(step, slow, quick)
    assert flow.outputs == [quick]
    assert "took longer than the limit" in flow.error


async def test_the_searches_of_one_filter_share_the_limit(short_limit):
    regex, text = Regex(SLOW), "aaaa!"
    while True:  # the longest text that still passes alone
        try:
            await patterns.loop_share.after_turn(lambda text: regex.search(text) and None, "aa" + text)
        except LimitError:
            break
        text = "aa" + text
    await patterns.loop_share.after_turn(lambda: None)
    with pytest.raises(LimitError):
        for _ in range(100):
            regex.search(text[1:])


async def test_a_filter_keeps_the_standards_meaning(project):
    rows = [["a.c", "a\\.c"], ["a\nc", "a.c"], ["abcd", "a.c"], ["é", "\\p{L}"], ["1", "\\d"], [1, "1"], ["a", "("]]
    steps = '{ select, whole: "#{$[?match(@[0], @[1])][0]}", part: "#{$[?search(@[0], @[1])][0]}" }'
    assert (await project.flow(steps, rows)).outputs == [{"whole": ["a.c", "é"], "part": ["a.c", "abcd", "é"]}]


@pytest.mark.slow
def test_a_backlog_of_slow_items_leaves_room_for_probes_and_signals(project):
    project.config(f"""
        pipelines:
          - when: [{{ queue: in }}]
            semaphore: 200
            do: [{{ log: begun }}, {{ where: $, matches: '{SLOW}' }}]
    """)
    project.publish("in", *[SLOW_TEXT] * 200)
    daemon = project.start("--grace=0")
    wait_until(lambda: "begun" in daemon.log)
    assert daemon.get("/healthz").status == 200
    assert daemon.stop() == 0
    assert daemon.log.count("took longer than the limit") < 30


def test_a_config_tests_pattern_has_the_limit_too(project):
    project.config("pipelines: [{ id: main, do: [{ select: $ }] }]")
    case = (
        f"{{ name: a, when: [{{ invoke: main, data: '{SLOW_TEXT}' }}], expect: {{ outputs: [$matches: '{SLOW}'] }} }}"
    )
    project.write("foopipes.test.yml", f"cases: [{case}]")
    assert "took longer than the limit" in project.cli("test", code=1).stdout


def test_an_unclosed_string_of_quotes_is_read_once():
    with pytest.raises(Exception, match="not valid JSON"):
        parse_json(b"[" + b"1" * 3999 + b"." + b"1" * 9000 + b',"' + b'\\"' * 1_000_000)


def test_the_library_is_imported_only_for_a_pattern():
    code = "import sys, foopipes.daemon as d; d.built_ins(); print('regex' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
