import pytest

from foopipes.config.nodes import ConfigError
from foopipes.config.removals import removals, signs_of_half_a_save

CONFIG = """\
config:
  unit: kg
pipelines:
  - id: first
    when: [{ queue: a }, { queue: b }]
    do:
      - { log: one, if: obj.a, else: [{ log: two }, { log: three }] }
      - { foreach: "a[*]", onProcess: [{ log: four }, { log: five }] }
  - when:
      - queue: c
    do:
      - script: |
          obj.total = 10
          return obj
    to:
      - log
      - http: https://example.com/orders
        method: post
        headers:
          x-unit: "#{config:unit}"
        retries: 10
    semaphore: 16
"""


def test_a_save_that_stops_anywhere_is_refused_or_takes_something_away(project):
    whole = project.load(CONFIG)
    for length in range(len(CONFIG.rstrip())):
        try:
            cut = project.load(CONFIG[:length], whole)
        except ConfigError:
            continue
        assert list(removals(whole, cut)), CONFIG[:length]


@pytest.mark.parametrize(
    ("old", "new", "gone"),
    [
        ("id: first", "id: other", ["the pipeline 'first'"]),
        (", { queue: b }", "", ["a trigger of 'first'"]),
        (", { log: three }", "", ["steps of 'first'"]),
        (", { log: five }", "", ["steps of 'first'"]),
        ("semaphore: 16", "timeout: 1m", ["the end of foopipes.yml"]),
        ("unit: kg", "unit: g", []),
        ("{ log: four }", "{ file: four }", []),
        ("{ queue: b }", "{ queue: b }, { queue: d }", []),
        ("      - log\n", "      - log\n      - log: more\n", []),
        ("semaphore: 16", "semaphore: 2\n    disabled: true", []),
        ("semaphore: 16", "semaphore: 16\n  - when: [{ queue: c }]", []),
    ],
)
def test_only_an_edit_that_takes_something_away_counts(project, old, new, gone):
    before = project.load(CONFIG)
    assert list(removals(before, project.load(CONFIG.replace(old, new), before))) == gone


def test_an_include_that_is_empty_or_gone_and_code_that_is_cut_short_count(project):
    include = project.write("more/a.yml", "services: { state: { type: file } }")
    project.write("a.py", "obj.a = 1\nreturn obj")
    before = project.load("include: more/*.yml\npipelines: [{ id: a, do: [{ script, file: a.py }] }]")
    for code, gone in ("return 1", []), ("obj.a = 1\n", ["the end of a.py"]):
        project.write("a.py", code)
        assert list(removals(before, project.load(previous=before))) == gone
    for change in lambda: include.write_text(""), include.unlink:
        change()
        assert next(removals(before, project.load(previous=before))) == "all of a.yml"


@pytest.mark.parametrize(
    ("added", "signs"),
    [
        ("id: new\n    when: [{ queue: d }]\n    do: [dedupe]", ["adds 'new' with no `to`"]),
        ("id: new\n    when: [{ queue: d }]\n    to: [log]", []),
        ("{ id: new, when: [{ queue: d }], do: [log] }", []),
        ("id: new\n    do: [log]", []),
    ],
)
def test_a_new_pipeline_may_be_waiting_for_its_to(project, added, signs):
    before = project.load(CONFIG)
    assert list(signs_of_half_a_save(before, project.load(f"{CONFIG}  - {added}", before))) == signs
