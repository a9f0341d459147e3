"""Compiling and evaluating bindings with no daemon."""

from foopipes.binding.template import compile_value
from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.item import MISSING, Item
from foopipes.core.secrets import Secrets
from foopipes.formats import dump_json, parse_json


class NoRun:
    arguments = None

    def metadata(self, item):
        return item.metadata

    def metadata_value(self, item, name):
        return item.metadata.get(name, MISSING)


def compiled(form, text):
    return form(Written(text), Namespaces({"limit": 5}, {"HOME": "/home/x"}, {"state"}, Secrets()))


def evaluated(form, text, data, **metadata):
    value = compiled(form, text)
    return value.evaluate(Item(data, metadata), NoRun()) if isinstance(value, Bound) else value


def shown(text, data="{}"):
    """A binding's value for some JSON, as JSON, so that a test sees every digit."""
    return dump_json(evaluated(compile_value, text, parse_json(data))).decode()
