"""The JSON Schema of a config, in draft 7, which editors understand best. It is derived from the declarations."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Literal, Union

from annotated_types import Ge, Gt, Le, Lt

from foopipes.config.definitions import SECTIONS, Chain, PipelineOptions, StepOptions, TriggerOptions
from foopipes.config.docstrings import description_of, docstring_of
from foopipes.config.gathering import GatheringOptions
from foopipes.config.plugins import PluginFile
from foopipes.config.shapes import Field, Shape, fields_of
from foopipes.core.arguments import Arguments, Convert, DefaultService, Form
from foopipes.core.code import Code
from foopipes.core.item import MISSING
from foopipes.core.registry import Registry
from foopipes.core.service import Service
from foopipes.core.task import Task

Schema = dict[str, Any]

DRAFT = "http://json-schema.org/draft-07/schema#"

_NULL = {"type": "null"}
_TEXT = {"type": ["string", "number", "boolean"]}
_SUBSTITUTED = {"type": "string", "pattern": r"[$#]\{"}
_EACH = {"type": "object", "minProperties": 1, "maxProperties": 1, "propertyNames": {"pattern": r"^\s*#\{\s*each\s"}}
_IGNORED_KEYS: Schema = {"^(x-|<<$)": {}}
_CHAIN = {"$ref": "#/definitions/chain"}
_BOUNDS = ((Ge, "ge", "minimum"), (Gt, "gt", "exclusiveMinimum"), (Le, "le", "maximum"), (Lt, "lt", "exclusiveMaximum"))
_SECTIONS = {
    "from": "Steps that fetch the data. With `do` it is one chain: each step's output is the next one's input.",
    "do": "Steps that split, filter and reshape the data.",
    "to": "Tasks that each get every item that left `do`, side by side.",
    "then": "Steps that run once, on the triggering data, after all the rest succeeded.",
    "error": "Steps that run when the run fails, on the item that failed, with `metadata:error`.",
    "finally": "Steps that run last, on the triggering data, whatever happened.",
}


def config_schema(registry: Registry) -> Schema:
    """It may accept what the loader refuses, since it knows nothing of names, paths and code."""
    services = {"type": ["object", "null"], "additionalProperties": _ref("service"), "patternProperties": _IGNORED_KEYS}
    top_level = {
        "version": _described({"enum": [2, "2", "2.0", None]}, "The version of the language."),
        "plugins": _described(
            _one_or_more(_name_or(PluginFile)),
            "Python files and installed packages that add tasks and services.",
        ),
        "include": _described(_one_or_more({"type": "string"}), "Globs of more config files, which are merged in."),
        "config": _described({"type": ["object", "null"]}, "Constants, which `#{config:name}` reads."),
        "services": _described(services, "Triggers, queues, stores and clients, by name."),
        "pipelines": _described({"type": ["array", "null"], "items": _ref("pipeline")}, "What to do, and when."),
    }
    replaced = {**_closed({key: top_level[key] for key in ("services", "config")}), "type": ["object", "null"]}
    top_level["override"] = _described(replaced, "Services and constants that replace those of earlier files.")
    return {
        "$schema": DRAFT,
        **_closed(top_level),
        "type": ["object", "null"],
        "definitions": {
            "service": _service(registry),
            "pipeline": _pipeline(),
            "chain": _one_or_more(_ref("step")),
            "step": _step(registry),
            **{f"option.{key}": schema for key, schema in _group(StepOptions, _CHAIN)["properties"].items()},
            **{f"task.{name}": _task(name, task) for name, task in registry.tasks.items()},
        },
    }


def group_schema(declaration: type[Arguments]) -> Schema:
    """It holds no `$ref`, so it can stand anywhere in another schema. Steps inside it are left unchecked."""
    return _group(declaration, {})


def is_required(field: Field) -> bool:
    return field.default is MISSING and not field.gathers_rest and not field.shape.note(DefaultService)


def _service(registry: Registry) -> Schema:
    by_type = []
    for name, declaration in registry.services.items():
        schema = group_schema(declaration)
        schema["properties"]["type"] = _described({}, docstring_of(declaration).text)
        by_type.append({"if": _key_is("type", name), "then": schema})
    kind = _described(_names(registry.services), "What kind of service it is.")
    return {"type": "object", "required": ["type"], "properties": {"type": kind}, "allOf": by_type}


def _pipeline() -> Schema:
    schema = group_schema(PipelineOptions)
    schema["properties"] |= group_schema(GatheringOptions)["properties"]
    schema["properties"]["when"] = _described(
        _one_or_more(_name_or(TriggerOptions)),
        "What starts a run: a trigger service's name, or a topic as in `{ queue: orders }`.",
    )
    for name in SECTIONS:
        schema["properties"][name] = _described({"allOf": [_CHAIN]}, _SECTIONS[name])
    return schema


def _step(registry: Registry) -> Schema:
    tasks = registry.tasks
    alone = {name: task for name, task in tasks.items() if not any(map(is_required, fields_of(task).values()))}
    by_key = [{"if": _is_task_by_key(name, tasks), "then": _ref(f"task.{name}")} for name in tasks]
    by_value = [{"if": _key_is("task", name), "then": _ref(f"task.{name}")} for name in tasks]
    # Only until a task is named are all of them offered as keys.
    offered = {name: _described({}, docstring_of(task).text) for name, task in tasks.items()}
    unnamed = {**_closed({**_options(), **offered}), "required": ["task"]}
    mapping = {
        "if": {"required": ["task"]},
        "then": {"properties": {"task": _names(tasks)}, "allOf": by_value},
        "else": {"if": _has_key(tasks), "then": {"allOf": by_key}, "else": unnamed},
    }
    by_form = [{"if": {"type": "object"}, "then": mapping}, {"if": {"type": "string"}, "then": _names(alone)}]
    return {"type": ["object", "string"], "allOf": by_form}


def _is_task_by_key(name: str, tasks: Mapping[str, type[Task]]) -> Schema:
    """A schema cannot tell which key comes first, so a key gives way to any task that takes it as an argument."""
    rivals = [other for other, task in tasks.items() if other != name and (name == "publish" or _takes(task, name))]
    return {"allOf": [_has_key([name]), {"not": _has_key(rivals)}]} if rivals else _has_key([name])


def _takes(task: type[Task], key: str) -> bool:
    return any(field.gathers_rest or key in map(str.lower, field.keys) for field in fields_of(task).values())


def _task(name: str, task: type[Task]) -> Schema:
    schema = _group(task, _CHAIN)
    properties, text = schema["properties"], docstring_of(task).text
    properties.update(_options(without=task.own_arguments))
    properties["task"] = _described({}, text)
    after_name: Schema = _NULL
    if task.default_argument:
        default = fields_of(task)[task.default_argument]
        after_name = _any_of(_value(default.shape, _CHAIN), _NULL)
        if task.structure_argument:
            after_name = _any_of(after_name, _value(fields_of(task)[task.structure_argument].shape, _CHAIN))
        if is_required(default):
            schema["required"] = [key for key in schema["required"] if key != default.keys[0]]
            schema["if"] = {"patternProperties": {_any_case([name]): _NULL}}
            schema["then"] = _has_one_of(default.keys)
    properties[name] = _described(after_name, text)
    schema["patternProperties"] = {**_IGNORED_KEYS, f"^(?!{_escaped(name)}$){_any_case([name])[1:]}": after_name}
    return schema


def _options(without: Container[str] = ()) -> Schema:
    keys = [option.keys[0] for name, option in fields_of(StepOptions).items() if name not in without]
    return {key: _ref(f"option.{key}") for key in keys}


def _group(declaration: type[Arguments], chain: Schema) -> Schema:
    fields = fields_of(declaration).values()
    schema = _closed({key: _field(declaration, f, chain) for f in fields if not f.gathers_rest for key in f.keys})
    schema["required"] = [field.keys[0] for field in fields if is_required(field) and len(field.keys) == 1]
    for field in fields:
        if field.gathers_rest:
            schema["additionalProperties"] = _value(field.shape.members[0], chain)
    return schema


def _field(declaration: type[Arguments], field: Field, chain: Schema) -> Schema:
    value = _value(field.shape, chain)
    schema = _any_of(value) if is_required(field) else _any_of(value, _NULL)
    return _described(schema, description_of(declaration, field.name))


def _value(shape: Shape, chain: Schema) -> Schema:
    schema = _written(shape, chain)
    return _any_of(schema, _NULL) if shape.optional else schema


def _written(shape: Shape, chain: Schema) -> Schema:
    members = [_value(member, chain) for member in shape.members]
    if shape.base is Chain:
        return chain
    if convert := shape.note(Convert):
        return _TEXT if convert.schema == {"type": "string"} else _any_of(dict(convert.schema), _SUBSTITUTED)
    if shape.base is Sequence:
        return _any_of({"type": "array", "items": members[0]}, members[0], _SUBSTITUTED, _EACH)
    if shape.base is Mapping:
        return _any_of({"type": "object", "additionalProperties": members[0]}, _SUBSTITUTED)
    if shape.base is Union:
        return _any_of(*members)
    if shape.base is Literal:
        return _choice(shape.choices)
    if shape.base in (str, Code) or shape.is_a(Service) or shape.note(Form) is not None:
        return _TEXT
    if shape.is_a(Arguments):
        return _any_of(_group(shape.base, chain), _SUBSTITUTED)
    if shape.base is bool:
        words = {"type": "string", "pattern": _any_case(["true", "false", "yes", "no", "on", "off"])}
        return _any_of({"type": "boolean"}, words, _SUBSTITUTED)
    if shape.base in (int, float):
        bounds = {keyword: getattr(note, name) for kind, name, keyword in _BOUNDS if (note := shape.note(kind))}
        quoted = {"type": "string", "pattern": r"^[-+]?[0-9.]+$"}
        return _any_of({"type": "integer" if shape.base is int else "number", **bounds}, quoted, _SUBSTITUTED)
    return {}


def _choice(choices: Iterable[Any], **more: Any) -> Schema:
    """The `enum` is what an editor offers, and the pattern lets any letter case through."""
    listed = list(choices)
    return _any_of({"enum": listed, **more}, {"type": "string", "pattern": _any_case(map(str, listed))}, _SUBSTITUTED)


def _names(declarations: Mapping[str, type]) -> Schema:
    return _choice(declarations, enumDescriptions=[docstring_of(d).first_sentence for d in declarations.values()])


def _closed(properties: Schema) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "patternProperties": _IGNORED_KEYS,
        "additionalProperties": False,
    }


def _described(schema: Schema, text: str) -> Schema:
    keys = ("description", "markdownDescription") if "`" in text else ("description",) if text else ()
    return {**dict.fromkeys(keys, text), **schema}


def _any_of(*schemas: Schema) -> Schema:
    flat: list[Schema] = []
    for schema in schemas:
        flat += [part for part in schema.get("anyOf", [schema]) if part not in flat]
    if {} in flat:
        return {}
    return flat[0] if len(flat) == 1 and "$ref" not in flat[0] else {"anyOf": flat}


def _one_or_more(entry: Schema) -> Schema:
    return _any_of({"type": "array", "items": entry}, entry, _NULL)


def _name_or(group: type[Arguments]) -> Schema:
    return {**group_schema(group), "type": ["object", "string"]}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _key_is(key: str, name: str) -> Schema:
    return {"required": [key], "properties": {key: {"type": "string", "pattern": _any_case([name])}}}


def _has_key(names: Iterable[str]) -> Schema:
    """In any letter case."""
    return {"not": {"propertyNames": {"not": {"pattern": _any_case(names)}}}}


def _has_one_of(keys: Iterable[str]) -> Schema:
    return _any_of(*({"required": [key]} for key in keys))


def _any_case(words: Iterable[str]) -> str:
    """A schema's patterns take no flags."""
    either = "|".join(_escaped(word.lower()) for word in words)
    return "^({})$".format(re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", either))


def _escaped(text: str) -> str:
    """`re.escape` escapes more than JavaScript allows."""
    return re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", text)
