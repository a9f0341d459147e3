"""Configs that would load, and then not do what they say."""

import pytest


def one_step(step):
    return f"pipelines:\n- when: [{{ queue: in }}]\n  do:\n  - {step}\n"


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        ("""{ log: x, if: "'#{type}' == 'b2b'" }""", "write obj.type with no quotes"),
        ("""{ assert: 'obj.a == "x-#{metadata:topic}"' }""", "write metadata.topic with no quotes"),
        ("""{ log: x, if: "obj.a == 'x' and obj.n > #{limit}" }""", "takes no #{} binding"),
        ('{ select, id: "#{id}", timeout: 30s }', "fields: { timeout: ... }"),
        ('{ select, id: "#{id}", timeout: 30 }', "fields: { timeout: ... }"),
        ('{ map, retries: "#{retries}" }', "fields: { retries: ... }"),
        ('{ select: "a[*]", id: "#{id}", retryInterval: 1s }', "fields: { retryInterval: ... }"),
        ('{ select: "a[*]", timeout: "#{timeout}" }', "fields: { timeout: ... }"),
        ('{ select, id: "#{id}", parallel: 2 }', "fields: { parallel: ... }"),
        ('{ select, id: "#{id}", retries: "#{n}", publish: out }', "the other fields under `fields`"),
        ('{ select, id: "#{id}", path: "#{url}" }', 'fields: { path: ... }, and for the path, select: "#{url}"'),
        ('{ select, a: "#{topic:-none}" }', "write #{data:topic:-none} for the field, or #{metadata:topic}"),
        ('{ log: "at #{$.now|date?}" }', "#{data:now|date?}"),
        ('{ httpget: "https://example.com/#{a:-#{itemId?}}" }', "#{data:itemId?}"),
    ],
)
def test_it_is_refused_with_the_way_to_write_it(project, step, remedy):
    assert any(remedy in said and "warning" not in said for said in project.problems(one_step(step)))


@pytest.mark.parametrize(
    ("step", "output"),
    [
        ("""{ select: n, if: "'#' + '{n}' != f'#{obj.n}' and not re.search('#{2}', '#{')" }""", 1),
        ('{ select, fields: { timeout: "#{n}", path: "#{p}" }, retries: 0 }', {"timeout": 1, "path": "a"}),
        ('{ select, n: "#{state:n:-0}", timeout: 30s }', {"n": "0"}),
        ('{ select: "a[*]", n: "#{n}", parallel: 2 }', {"n": 1}),
        ('{ select: "#{p}", n: "#{n}" }', {"n": 1}),
        ('{ select, path: "#{p}", timeout: 1s }', {}),
        ('{ select, a: "#{data:topic:-none} #{topic} #{topic.name:-x} #{error?}" }', {"a": "none in x "}),
    ],
)
async def test_what_does_mean_something_works(project, step, output):
    assert (await project.flow(step, {"n": 1, "p": "a", "a": {}})).outputs == [output]
    assert project.load().warnings == ()


def test_a_partly_bound_path_among_fields_is_a_warning(project):
    [warning] = project.load(one_step('{ select, id: "#{id}", path: "files.#{name}" }')).warnings
    assert "fields: { path: ... }" in warning.message


@pytest.mark.parametrize(
    ("keys", "endless"),
    [
        ("to: [{ publish: a.back }]", True),
        ("do: [{ set: n, value: 1, if: obj.a }, { select, n: 1, publish: a.back }]", True),
        ("do: [{ where: n }], then: [{ publish: a.back }]", True),
        ("do: [{ assert: obj }], finally: [{ publish: a.back }]", True),
        ("to: [{ publish: a.back, if: obj.n }]", False),
        ("to: [{ log: x, if: obj.n, else: [{ publish: a.back }] }]", False),
        ("to: [{ publish: '#{next}' }]", False),
        ("do: [{ where: n }], to: [{ publish: a.back }]", False),
        ("do: [dedupe, { publish: a.back }]", False),
        ("do: [{ select: 'children[*]', publish: a.back }]", False),
        ("do: [{ script: return obj.next }], to: [{ publish: a.back }]", False),
        ("do: [{ abort, if: obj.done }], to: [{ publish: a.back }]", False),
        ("then: [{ publish: a.back, empty: false }]", False),
        ("error: [{ publish: a.back }]", False),
        ("to: [{ publish: a.back }], disabled: true", False),
    ],
)
def test_a_circle_of_publishes_that_nothing_can_end_is_a_warning(project, keys, endless):
    loaded = project.load(f"""
        pipelines:
          - {{ id: a, when: [{{ queue: "a.*" }}], to: [{{ publish: b }}] }}
          - {{ id: b, when: [{{ queue: b }}], {keys} }}
    """)
    assert any("nothing can end: a -> b -> a" in warning.message for warning in loaded.warnings) == endless


def test_parallel_on_a_step_with_one_output_is_warned_of(project):
    steps = "[{ select: 'a[*]', parallel: 2 }, { httpget: 'http://shop/#{id}', parallel: 8 }]"
    [warning] = project.load(f"pipelines: [{{ when: [{{ queue: in }}], do: {steps} }}]").warnings
    assert "since 'httpget' has one output" in warning.message
