from contextlib import suppress
from types import SimpleNamespace

import pytest

from foopipes.api import ArgumentError, Code, CodeError, Item, compile_condition


def holds(text, data, config=None):
    return compile_condition(Code(text, "foopipes.yml", 10), config or {})(Item(data), None)


@pytest.mark.parametrize(
    ("text", "data", "expected"),
    [
        ("obj.a.b > 1", {"a": {"b": 2}}, True),
        ("obj.coupon", {}, False),
        ("obj.items", {}, False),
        ("obj.items", {"items": []}, False),
        ("len(obj.items()) == len(obj.items) - 1", {"items": [1, 2]}, True),
        ("any(line.n == obj.n for line in obj.lines)", {"n": 2, "lines": [{"n": 1}, {"n": 2}]}, True),
        ("max(obj, key=obj.get) == 'b'", {"a": 1, "b": 2}, True),
        ("getattr(obj, 'a') == 1", {"a": 1}, True),
        ("  obj.a and  # both\n obj.b\n", {"a": 1, "b": 0}, False),
        ("re.match('a+$', obj) and config.limit == 3", "aa", True),
        ("obj.a == null and true", {}, True),
        ("obj.startswith(b'%PDF')", b"%PDF-1.7", True),
    ],
)
def test_a_condition_reads_the_item(text, data, expected):
    assert holds(text, data, {"limit": 3}) is expected


@pytest.mark.parametrize(
    "text",
    [
        "obj.pop('a')",
        "obj.list.append(3)",
        "config.list.clear()",
        "dict.clear(obj)",
        "getattr(obj.list, 'clear')()",
        "obj.__setitem__('a', 2)",
        "setattr(obj, 'a', 2)",
        "[0 for obj['a'] in [2]]",
        "[0 for obj.a in [2]]",
        "eval('obj.clear()')",
        "[0 for setattr in [setattr] if setattr(obj, 'a', 2)]",
        "[0 for eval in [eval] if eval('o.clear()', {'o': obj})]",
    ],
)
def test_a_condition_cannot_change_the_item_or_the_config(text):
    data, config = {"a": 1, "list": [2, 1]}, {"list": [1]}
    test = compile_condition(Code(f"({text}, config.list)[1]", "foopipes.yml", 1), config)
    with suppress(CodeError):
        test(Item(data), SimpleNamespace(metadata=lambda item: {}, cache={}, arguments=None))
    assert (data, config) == ({"a": 1, "list": [2, 1]}, {"list": [1]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("obj.a >", r"SyntaxError.*foopipes.yml:10"),
        ("obj.a and\nobj.b = 1", r"foopipes.yml:11"),
        ("(yield)", "'yield' outside function"),
        ("obj.a, obj.b", "never depends on its parts"),
        (" ", "empty"),
        pytest.param("+".join(["obj.a"] * 400), "nested too deeply", id="400 terms"),
        pytest.param("+".join(["obj.a"] * 10_000), "nested too deeply", id="10,000 terms"),
        pytest.param("-" * 10_000 + "1", "nested too deeply", id="10,000 signs"),
    ],
)
def test_a_bad_condition_is_refused_at_load(text, message):
    with pytest.raises(ArgumentError, match=message):
        holds(text, {})


def test_a_failure_names_the_exception_and_the_line():
    with pytest.raises(CodeError, match=r"^KeyError: 'b' \(foopipes.yml:11\)$"):
        holds("obj.a and\nobj['b']", {"a": 1})
