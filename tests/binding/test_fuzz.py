"""Whatever is written is refused at load, fails the item with a reason, or gives JSON."""

import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foopipes.binding.filters import DECLARED
from foopipes.binding.template import compile_value
from foopipes.config.nodes import ConfigError
from foopipes.core.errors import ArgumentError, BindingError
from foopipes.core.item import Item
from foopipes.formats import dump_json, parse_json
from tests.support.bindings import NoRun, evaluated

DATA = parse_json('{"n": 7, "d": 19.90, "s": "a}b", "t": "2026-03-29T01:30:00Z", "l": [1, "x", null], "o": {"k": []}}')

ATOMS = ["obj.n", "obj.d", "obj.s", "obj.t", "obj.l", "obj.o", "obj.gone", "obj", "config.limit", "metadata", "null"]
ATOMS += ["0", "-1", "2.50", "1e308", "''", "'}'", '"{"', r"'\''", "b'x'", "1j", "...", "#{n}", "#{s|upper}", "#{x:-}}"]
FORMS = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} // {}", "{} % {}", "{} < {}", "{} in {}", "{} or {}", "{}[{}]"]
FORMS += [
    "[{}, {}]",
    "({}, {})",
    "{{{}: {}}}",
    "{{{}, {}}}",
    "[{} for x in {}]",
    "f'''{{{}}} {{{}}}'''",
    "-{} if {} else 0",
]
FORMS += [f"{name}({{}}, {{}})" for name in ("round", "sum", "min", "divmod", "join", "split", "shift", "format")]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.builds(lambda form, a, b: f"({form.format(a, b)})", st.sampled_from(FORMS), inner, inner),
    max_leaves=5,
)
SIGNS = [*"#{}[]()|?:=,.'\"\\ \n\0*@$é", "#{", "#{=", ":-", "'''", "lambda", "yield", "await", "with", ":="]
ARGUMENTS = ["0", "-1", "2", "400", "1.5", "True", "None", "''", "'x'", "x", "[1]", "'%Y-%m-%d'", "%d.%", "'%'", "%Q"]
ARGUMENTS += [
    "'Europe/Oslo'",
    "'../UTC'",
    "zone='UTC'",
    "locale='sv'",
    "locale='?'",
    "-1d",
    "99999999y",
    "'('",
    r"(\d+)",
]
VALUES = [
    *DATA.values(),
    None,
    True,
    "",
    " ",
    "1,5",
    "-0",
    "1e999",
    "١٢",
    "\0",
    "0001-01-01",
    "9999-12-31T23:59:59-12:00",
]
VALUES += [0, -1, 10**30, 1e300, -1e-300, [], [[]], [{"a": 1}], ["1", 2.5], {}]


def texts(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=8).map("".join)


def check_clear(text, data=DATA):
    try:
        value = evaluated(compile_value, text, data)
    except (ArgumentError, BindingError) as error:
        assert str(error)
    else:
        json.loads(dump_json(value), parse_constant=pytest.fail)


@given(expressions)
def test_any_expression(expression):
    check_clear(f"#{{= {expression} }}")


@given(texts(*SIGNS, *ATOMS))
def test_any_text_in_an_expression(text):
    check_clear(f"#{{={text}}}")


@given(st.text(st.sampled_from("{}|:-'\"\\?x ")))
def test_a_string_in_an_expression_is_read_as_python_reads_it(text):
    assert evaluated(compile_value, f"<#{{= {text!r} }}>", DATA) == f"<{text}>"


@given(st.sampled_from(sorted(DECLARED)), st.lists(st.sampled_from(ARGUMENTS), max_size=3), st.sampled_from(VALUES))
def test_any_filter_with_any_arguments_on_any_value(name, arguments, value):
    check_clear(f"#{{v|{name}({', '.join(arguments)})}}", {"v": value})


@given(st.sampled_from(sorted(DECLARED)), texts(*SIGNS, *ARGUMENTS))
def test_any_text_as_a_filters_arguments(name, text):
    check_clear(f"#{{s|{name}({text})}}")


@given(st.text(st.sampled_from("{}()|:-,'\"\\?= x")))
def test_a_quoted_argument_arrives_as_python_reads_it(text):
    assert evaluated(compile_value, f"#{{l|join({text!r})}}", {"l": ["a", "b"]}) == f"a{text}b"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["x", "x, i"]) | texts("x", "obj", "1", ",", " "),
    texts(*SIGNS, "l", "o", "n", "[*]", "..", "config:", "|int"),
)
def test_any_each(project, name, path):
    step = {"select": None, "all": {f"#{{each {name} in {path}}}": {"one": "#{x}"}}}
    try:
        loaded = project.load(json.dumps({"pipelines": [{"id": "main", "do": [step]}]}))
    except ConfigError as refused:
        assert all(each.position.line == 1 and "failed to load" not in each.message for each in refused.problems)
        return
    with suppress(BindingError):
        [bound] = loaded.pipeline("main").sections["do"][0].task.bound.values()
        assert type(bound.evaluate(Item(DATA), NoRun())["all"]) is list
