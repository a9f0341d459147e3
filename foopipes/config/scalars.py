"""What an unquoted scalar means, by YAML 1.2, and a node as the JSON that was written."""

import re
from typing import Any

from yaml.representer import BaseRepresenter, Representer, SafeRepresenter

from foopipes.config.nodes import Items, Node, Scalar
from foopipes.core.limits import MAX_INTEGER_DIGITS
from foopipes.core.numbers import Exact, number_from_text

_WORDS = {
    **dict.fromkeys(("~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]*)|0x[0-9a-fA-F]{1,3000}|0o[0-7]{1,3000}")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|(?:0|[1-9][0-9]*)(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")


def resolve(text: str) -> Any:
    """What JSON cannot hold, such as `.inf`, stays text. So does a number with a leading zero."""
    if text in _WORDS:
        return _WORDS[text]
    if text[:1].isalpha():
        return text
    if _INTEGER.fullmatch(text):
        return int(text, 0) if len(text.lstrip("+-")) <= MAX_INTEGER_DIGITS else text
    if _FLOAT.fullmatch(text) and (number := number_from_text(text)) is not None:
        return number
    return text


def _represent_exact(representer: BaseRepresenter, number: Exact) -> Any:
    return representer.represent_scalar("tag:yaml.org,2002:float", number.text)


# PyYAML refuses a subclass of float, and users' code may hand it their data.
SafeRepresenter.add_multi_representer(Exact, _represent_exact)
Representer.add_multi_representer(Exact, _represent_exact)


def as_written(node: Node) -> Any:
    """With nothing substituted."""
    if isinstance(node, Scalar):
        return (resolve(node.raw) if node.raw else None) if node.plain else node.raw
    if isinstance(node, Items):
        return [as_written(item) for item in node.items]
    return {key: as_written(entry.value) for key, entry in node.entries.items()}
