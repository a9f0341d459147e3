import re
from decimal import Decimal, localcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.api import ArgumentError, BindingError
from foopipes.binding.commandline import compile_command_line
from foopipes.binding.url import compile_url
from tests.support.bindings import evaluated, shown

DATA = '{"a": 19.90, "long": 0.10000000000000000001, "text": " x ", "items": [0.1, 0.2], "Name": "n"}'
AMOUNTS = st.decimals(-(10**18), 10**18, places=4)


@pytest.mark.parametrize(
    ("expression", "result"),
    [
        ("0.1 + 0.2", "0.3"),
        ("sum(obj.items) == 0.3", "true"),
        ("obj.a", "19.90"),
        ("-obj.a * 3", "-59.70"),
        ("obj.long > 0.1", "true"),
        ("obj.long in obj.items", "false"),
        ("1 / 8", "0.125"),
        ("2 / 3", "0.6666666666666666666666666667"),
        ("[round(2.5), round(-0.5), round(2.675, 2)]", "[3,-1,2.68]"),
        ("[obj.a // 2, 2 ** 0.5 > 1.41, math.floor(obj.a), isinstance(obj.a + 1, float)]", "[9.0,true,19,true]"),
        ("f'{obj.a:.1f}}}'", '"19.9}"'),
        ("{'k': {'n': config.limit}}", '{"k":{"n":5}}'),
        ("upper(trim(obj.text)) + 'a' * 2", '"Xaa"'),
        ("join((n * 10 for n in obj.items), '+')", '"1.0+2.0"'),
        ("#{text|trim} + '!'", '"x!"'),
        ("float(obj.a)", "19.9"),
    ],
)
def test_an_expression_gives(expression, result):
    assert shown(f"#{{= {expression} }}", DATA) == result


@given(AMOUNTS, AMOUNTS)
def test_arithmetic_is_decimal(a, b):
    with localcontext(prec=100):
        for written, exact in ("+", a + b), ("-", a - b), ("*", a * b):
            assert Decimal(shown(f"#{{= obj.a {written} obj.b}}", f'{{"a": {a}, "b": {b}}}')) == exact


def test_none_is_missing_unless_it_is_allowed():
    assert (shown("#{=? obj.x}"), shown("a#{=? obj.x}b")) == ("null", '"ab"')
    with pytest.raises(BindingError, match="there is 'Name', which differs in letter case"):
        shown("#{= obj.name}", DATA)


@pytest.mark.parametrize(("expression", "said"), [("obj.a / 0", "ZeroDivisionError"), ("{1}", "a set has no order")])
def test_a_failure_names_the_binding(expression, said):
    with pytest.raises(BindingError, match=f"#{{= .*{said}"):
        shown(f"#{{= {expression} }}", DATA)


@pytest.mark.parametrize(
    ("binding", "said"), [("#{= price * 2}", "obj.price"), ("#{= 1 +}", "SyntaxError"), ("#{= {1}", "not closed")]
)
def test_a_slip_is_refused_at_load(binding, said):
    with pytest.raises(ArgumentError, match=re.escape(said)):
        shown(binding)


def test_its_value_stays_data_even_if_it_is_constant():
    assert evaluated(compile_url, "http://a.test/#{= obj.v}/#{= 'a/b'}", {"v": "?x"}) == "http://a.test/%3Fx/a%2Fb"
    assert list(evaluated(compile_command_line, "-n #{= str(obj.v) * 2}", {"v": "a "})) == ["-n", "a a "]


@pytest.mark.parametrize(
    "expression", ["obj.p * 2", "obj.p + obj.q", "1 + obj.p", "obj.p - obj.q", "#{x:-0} + 1", "2 * obj.n"]
)
def test_arithmetic_on_text_that_spells_a_number_fails(expression):
    with pytest.raises(BindingError, match="is text; for its number"):
        shown(f"#{{= {expression} }}", '{"p": "19.90", "q": "2", "n": "n/a"}')


def test_texts_that_are_plainly_meant_as_text_are_joined():
    joined = "#{= ['0' * 2 + obj.p + obj.q, obj.p + obj.name, str(obj.p) + obj.q, obj.p[:2] + obj.q] }"
    assert shown(joined, '{"p": "19", "q": "2", "name": "a"}') == '["00192","19a","192","192"]'


def test_a_failure_on_none_names_the_fields():
    with pytest.raises(BindingError, match=re.escape("missing or null: obj.qty")):
        shown("#{= obj.qty * obj.a}", DATA)
