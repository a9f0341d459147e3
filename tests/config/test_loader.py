import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foopipes.config.nodes import ConfigError
from foopipes.core.errors import ArgumentError


def one_step(step):
    return f"pipelines:\n- when: [{{ queue: in }}]\n  do:\n  - {step}\n"


@pytest.mark.parametrize(
    ("step", "problem"),
    [
        ("{ selct: a }", "4:7: unknown task 'selct'; did you mean 'select'?"),
        ("{ selct: a, publish: in }", "4:7: unknown task 'selct'; did you mean 'select'?"),
        ("log,", "4:5: a list entry that starts with '-' takes no comma after it"),
        ("{ log: a, retrys: 2 }", "4:15: the task 'log' has no key 'retrys'; did you mean 'retries'?"),
        ("{ log: a, value: b }", "4:15: 'value' is already given, after 'log'"),
        ("{ log: a, level: loud }", "4:22: level: 'loud' is not one of"),
        ("{ log: a, retries: many }", "4:24: retries: expected a whole number, not 'many'"),
        ("{ log: a, retries: -1 }", "4:24: retries: it should be greater than or equal to 0, not -1"),
        ("{ log: a, timeout: 5 }", "4:24: timeout: the duration 5 needs a unit"),
        ("{ log: [a] }", "4:12: value: expected one value, not a list"),
        ("{ load: state }", "4:5: the task 'load' needs 'key'"),
        ("{ load: state, kye: a }", "4:20: the task 'load' has no key 'kye'; did you mean 'key'?"),
        ("{ store: http }", "4:14: service: 'http' is of type http, which is not a store"),
        ("{ store: stat }", "4:14: service: unknown service 'stat'; did you mean 'state'?"),
        ("{ store: state, key: '' }", "4:26: key: it is empty"),
        ("{ select: 'a[' }", "4:15: path: bad path 'a['"),
        ("{ set: 'a[*]', value: 1 }", "4:12: key: 'a[*]' has a wildcard"),
        ("{ set: 'env:A', value: 1 }", "4:12: key: the namespace 'env' cannot be written to"),
        ("{ where: a, matches: '(' }", "4:26: matches: not a regular expression"),
        ("{ log: a, await: true }", "4:22: 'await' needs 'publish'"),
        ("{ log: a, else: [log] }", "4:21: 'else' needs 'if'"),
        ("{ log: a, if: 'obj.(' }", "4:19: if:"),
        ("{ log: a, if: type == 'x' }", "4:19: if: 'type' is not a value here; for the item's field, write obj.type"),
        ("{ log: a, if: total > 5 }", "4:19: if: 'total' is not a value here"),
        ("{ select: a, keepresult: false }", "4:18: 'keepresult' is spelled 'keepResult'"),
        ("{ log: a, empty: true }", "4:22: 'empty' works only in `then`"),
        ("{ pipeline: nowhere }", "4:17: unknown pipeline 'nowhere'"),
        ("{ publish: in, await: true }", "4:16: this makes a cycle of awaits or pipeline calls: queue-in -> queue-in"),
        ("{ log: '${NOT_SET_A} ${NOT_SET_B}' }", "4:12: value: the environment variable NOT_SET_A is not set; the"),
        ('{ file: "out\\temp" }', "4:13: filename: a backslash in double quotes"),
        ('{ file: "out\\Logs" }', "4:13: filename: a backslash in double quotes"),
        ("log: ${HOME} #{id}", "4:18: YAML reads an unquoted #{id} as a comment"),
        ("log: a#{b} #{id}", "4:16: YAML reads an unquoted #{id} as a comment"),
        ("log: #{state:${HOME}}", "4:10: YAML reads an unquoted #{state:${HOME}} as a comment"),
        ("{ select: a[*].b }", "4:16: inside { } or [ ], a value with [*] must be in quotes"),
        ("{ select: $.a[0] }", "4:18: inside { } or [ ], a value with [0] must be in quotes"),
        ("select: @id", "4:13: not valid YAML: a value that starts with @ must be in quotes"),
        ("{ log: a, // old\n    level: info }", "5:10: not valid YAML: a comment starts with #"),
        ("log:\xa0a\n    level: info", "5:10: not valid YAML: a no-break space"),
        ("{ task: , value: a }", "4:7: task: it is empty"),
        ("{ log: a, if: '#{n} > 1' }", "4:19: if: a condition is Python and takes no #{} binding"),
        ("{ foreach: a, onProcess: [lgo] }", "4:31: unknown task 'lgo'"),
    ],
)
def test_a_wrong_step_gets_one_message_at_its_place(project, step, problem):
    [said] = project.problems(one_step(step))
    assert said[: len(problem)] == problem


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"include: {'x' * 300}", "1:10: include: there is no file"),
        ('include: "parts\\a*.yml"', "1:10: include: a backslash in double quotes"),
        (f"plugins: [{'x' * 300}]", "1:11: "),
        ("config: { a: '#{config:a}' }", "1:14: a: in #{config:a}: it names no constant"),
        (f"config: {'[' * 5000}{']' * 5000}", "limit of 200 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_top_level_entry_gets_one_message(project, text, problem):
    [said] = project.problems(text)
    assert problem in said


@pytest.mark.parametrize("option", ["orderBy", "correlate"])
def test_an_option_that_reads_a_store_gets_one_message_with_its_own_name(project, option):
    [said] = project.problems(f"pipelines: [{{ id: main, {option}: '#{{state:a}}' }}]")
    assert f" {option}: it " in said


def test_a_comma_after_an_unquoted_value_gets_a_warning(project):
    [warning] = project.load(one_step("file: out.json,")).warnings
    assert "the comma is read as part of 'out.json,'" in warning.message


def test_the_service_of_a_request_may_be_bound(project):
    assert project.load(one_step("{ httpget: orders, service: '#{shop}' }")).warnings == ()


def test_every_error_is_told_at_once_and_none_twice(project):
    said = project.problems("""
        version: 3
        addins: [x]
        plugins: [Elasticsearch, nothing]
        services:
          poll: { type: schedulr }
          docs: { type: file, pth: x }
        pipelines:
          - id: a
            semafore: 1
            when: [poll, docs, { queue: in, service: docs }]
            to: [{ store: docs, key: "#{poll:x}" }, { store: poll }, nope]
          - { id: a }
    """)
    assert [line.partition(": ")[0] for line in said] == [
        *("1:10", "2:1", "3:26", "5:17", "6:23", "9:5", "10:18", "10:24", "11:62", "12:11")
    ]


async def test_variables_are_substituted_after_parsing_and_never_scanned(project):
    project.env.update(ODD='"a: #{b} ${HOME}', N="5", EMPTY="", FIELD="x")
    project.write("secret.txt", "from a file\n")
    flow = await project.flow(
        """{ select, a: "${ODD}", b: "${NO:-d}${EMPTY:-e}${EMPTY-f}${NO-g}", c: "$${N}", d: "${file:secret.txt}",
             e: "#{${FIELD}}", f: "${NO:-${N}}", g: "#{config:n}" }, { where: e, if: '"${NO}" != ""' }""",
        {"x": 1},
        head="config:\n  n: ${N}",
    )
    assert flow.outputs == [
        {"a": '"a: #{b} ${HOME}', "b": "deg", "c": "${N}", "d": "from a file", "e": 1, "f": "5", "g": 5}
    ]


def test_text_arguments_are_taken_as_written_and_names_in_any_case(project):
    [pipeline] = project.load(one_step("{ Load: state, key: 1.10, index: 007, dataType: true, x-note: 1 }")).pipelines
    task = pipeline.sections["do"][0].task.fixed
    assert (task.key, task.index, task.data_type) == ("1.10", "007", "true")


def test_a_file_from_windows_or_in_json_loads_the_same(project):
    text = 'pipelines:\n  - when: [{ queue: in }]\n    do:\n      - log: "å 😀"\n'
    as_json = json.dumps({"pipelines": [{"when": [{"queue": "in"}], "do": [{"log": "å 😀"}]}]}, indent="\t")
    forms = [text.encode(), b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), b"\xef\xbb\xbf" + as_json.encode()]
    assert len({project.load(form).pipelines[0].fingerprint for form in forms}) == 1


def test_includes_are_merged_and_a_name_given_twice_is_an_error(project):
    project.write("more/a.yml", "config: { a: 1 }\npipelines: [{ id: a }]")
    project.write("more/a.test.yml", "cases: []")
    assert [p.id for p in project.load("include: ['more\\*.yml']\npipelines: [{ id: b }]").pipelines] == ["b", "a"]
    [said] = project.problems("include: more/*.yml\nconfig: { a: 2 }")
    assert "'a' is already defined at" in said


def test_a_folder_with_two_main_files_is_refused(project):
    project.write("foopipes.json", "{}")
    with pytest.raises(ArgumentError, match="both"):
        project.load("version: 2")


def test_a_default_id_depends_on_triggers_and_never_on_position(project):
    def ids(*pipelines):
        return [p.id for p in project.load(f"pipelines: [{', '.join(pipelines)}]").pipelines]

    a, a_edited, b = "{ when: [{ queue: a }], do: [log] }", "{ when: [{ queue: a }] }", "{ when: [{ queue: 'b.*' }] }"
    assert ids(a, b) == ids(b, a_edited)[::-1]
    assert ids(a, a_edited) == ids(a_edited, a)[::-1]
    assert not set(ids(a, a_edited)) & set(ids(a))


def test_semaphore_defaults_to_one_where_overlap_would_harm(project):
    loaded = project.load("""
        services: { poll: { type: scheduler, interval: 1m } }
        pipelines:
          - { id: a, when: [poll] }
          - { id: b, do: [{ set: "state:cursor", value: 1 }] }
          - { id: c, do: [{ set: "state:of-#{id}", value: 1 }] }
          - { id: d, when: [poll], semaphore: 3 }
    """)
    assert [pipeline.semaphore for pipeline in loaded.pipelines] == [1, 1, 64, 3]


def test_a_topic_that_nothing_subscribes_to_is_a_warning(project):
    [warning] = project.load(one_step("{ publish: inn }")).warnings
    assert str(warning).endswith("4:16: warning: no pipeline subscribes to the topic 'inn'; did you mean 'in'?")


def test_a_plugin_that_fails_to_import_is_named_with_its_line(project):
    project.write("plugins/broken.py", "x = 1\nraise KeyError('boom')")
    assert project.problems("plugins: [broken]") == ["1:11: broken.py, line 2: KeyError: 'boom'"]


words = st.sampled_from(
    [
        "services",
        "pipelines",
        "config",
        "include",
        "plugins",
        "when",
        "do",
        "to",
        "then",
        "id",
        "type",
        "queue",
        "task",
        "select",
        "where",
        "set",
        "store",
        "publish",
        "file",
        "http",
        "foreach",
        "onProcess",
        "pipeline",
        "if",
        "else",
        "into",
        "await",
        "value",
        "key",
        "orderBy",
        "state",
        "sqlite",
        "scheduler",
        "in",
        "#{a}",
        "${A}",
        "5s",
    ]
)
anything = st.recursive(
    words | st.none() | st.booleans() | st.integers(-1, 2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    anything, st.sampled_from(["%s", '{"pipelines": [%s]}', '{"pipelines": [{"do": [%s]}]}', '{"services": {"s": %s}}'])
)
def test_any_structure_loads_or_is_refused_with_positions(project, value, frame):
    try:
        project.load(frame % json.dumps(value))
    except ConfigError as refused:
        assert all(
            problem.position.line == 1 and "failed to load" not in problem.message for problem in refused.problems
        )


def test_a_wrong_service_causes_no_errors_in_the_steps_that_use_it(project):
    services = "services: { api: { type: http, baseUrl: 'https://api.test', user: '${NOT_SET}' } }\n"
    [said] = project.problems(services + one_step("{ httpget: customers, service: api }"))
    assert "NOT_SET" in said


async def test_the_longest_chains_run_and_a_longer_one_is_refused(project):
    steps = ["{ select: '$[*]', if: 'True', parallel: 1 }"] * 100
    chain = f"[{', '.join(steps)}]"
    config = f"pipelines: [{{ when: [{{ queue: in }}], do: {chain}, to: [{{ file: out.jsonl, append: true }}] }}]"
    assert (await project.settle(config, 1)).outputs == [1]
    assert "100 steps at most" in project.problems(f"pipelines: [{{ do: [log, {chain[1:]} }}]")[0]


def test_a_later_file_replaces_what_it_says_that_it_overrides(project):
    project.write("prod.yml", "override: { config: { a: 2 }, services: { queue: { type: inmemoryqueue } } }")
    loaded = project.load("include: prod.yml\nconfig: { a: 1, b: 1 }")
    assert (dict(loaded.namespaces.config), loaded.services["queue"].service.names[0]) == (
        {"a": 2, "b": 1},
        "inmemoryqueue",
    )


@pytest.mark.parametrize(
    ("override", "problem"),
    [("config: { regoin: eu }", "did you mean 'region'"), ("pipelines: []", "takes `services` and `config`")],
)
def test_an_override_of_nothing_is_refused(project, override, problem):
    project.write("prod.yml", f"override: {{ {override} }}")
    [said] = project.problems("include: prod.yml\nconfig: { region: us }")
    assert problem in said
