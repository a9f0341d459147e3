"""Compiling and evaluating bindings with no daemon."""

from foopipes.core.arguments import Namespaces, Written
from foopipes.core.bound import Bound
from foopipes.core.item import MISSING, Item
from foopipes.core.secrets import Secrets


class _NoRun:
    def metadata_value(self, item, name):
        return item.metadata.get(name, MISSING)


def compiled(form, text):
    return form(Written(text), Namespaces({"limit": 5}, {"HOME": "/home/x"}, {"state"}, Secrets()))


def evaluated(form, text, data, **metadata):
    value = compiled(form, text)
    return value.evaluate(Item(data, metadata), _NoRun()) if isinstance(value, Bound) else value
