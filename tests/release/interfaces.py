"""Describes the three public interfaces as they are now.

Each is a mapping from a name, whose parts are joined by ` > `, to the traits that a program could rely on.
`required` marks only what a caller must give.
"""

import dataclasses
import enum
import inspect
import json
import types
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

import evalledger
from evalledger._cli.main import app
from evalledger_api.public.app import document
from evalledger_schemas.base import Document

INSIDE = " > "
NOT_TRAITS = {"description", "title", "properties", "required"}


def leaves(annotation):
    """The classes and literal values in a type."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    generic = getattr(annotation, "__pydantic_generic_metadata__", {})
    if generic.get("origin"):
        origin, arguments = generic["origin"], generic["args"]
    if origin is typing.Literal:
        return list(arguments)
    if isinstance(annotation, enum.EnumType):
        return [member.value for member in annotation]
    if origin is typing.Annotated:
        return leaves(arguments[0])
    return [origin or annotation, *(leaf for argument in arguments for leaf in leaves(argument))]


def spelt(annotation):
    """Without modules, which are not public, and without choices, which may grow."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return spelt(arguments[0])
    if origin is typing.Literal or isinstance(annotation, enum.EnumType):
        return "choice"
    if origin in (typing.Union, types.UnionType):
        return " | ".join(sorted(set(map(spelt, arguments))))
    if annotation in (None, types.NoneType):
        return "None"
    name = getattr(origin or annotation, "__name__", str(annotation))
    return name + f"[{', '.join(map(spelt, arguments))}]" * bool(arguments)


def typed(annotation):
    choices = sorted({leaf for leaf in leaves(annotation) if isinstance(leaf, str | int)}, key=str)
    return {"type": spelt(annotation), **({"choices": choices} if choices else {})}


def plain(default):
    if isinstance(default, BaseModel):
        return f"{type(default).__name__}({default.model_dump(mode='json', exclude_defaults=True) or ''})"
    return json.loads(json.dumps(default, default=lambda value: str(value) if isinstance(value, Path) else repr(value)))


def command_line(command=None, name="evalledger"):
    command = command or typer.main.get_command(app)
    found = {name: {}}
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    for one in command.params:
        traits = typed(one.type_descriptor.annotation)
        traits |= {"required": True} if one.required else {"default": plain(one.default)}
        more = {"minimum": one.min, "maximum": one.max, "variable": one.envvar}
        traits |= {trait: value for trait, value in more.items() if value is not None}
        words = [f"argument {arguments.index(one) + 1}"] if one in arguments else [*one.opts, *one.secondary_opts]
        found |= {name + INSIDE + word: traits for word in words}
    for word, inner in getattr(command, "commands", {}).items():
        found |= command_line(inner, f"{name} {word}")
    return found


def is_ours(kind):
    return isinstance(kind, type) and kind.__module__.startswith("evalledger")


class Sdk:
    """A group goes by the way to it, and a document by its class's name."""

    def __init__(self):
        self.found, self.classes, self.given = {}, {}, set()

    def reach(self, annotation, is_given):
        for kind in filter(is_ours, leaves(annotation)):
            assert self.classes.get(kind.__name__, kind) is kind, f"two public classes are named {kind.__name__}"
            if kind.__name__ not in self.classes or (is_given and kind not in self.given):
                self.classes[kind.__name__] = kind
                self.given |= {kind} if is_given else set()
                self.fields(kind)
                self.members(kind.__name__, kind)
        return typed(annotation)

    def fields(self, kind):
        is_given = kind in self.given
        if issubclass(kind, BaseModel):
            kind.model_rebuild()
            for name, field in kind.model_fields.items():
                traits = self.reach(field.annotation, is_given)
                if is_given:
                    default = None if field.is_required() else field.get_default(call_default_factory=True)
                    traits |= {"required": True} if field.is_required() else {"default": plain(default)}
                self.found[kind.__name__ + INSIDE + name] = traits
        elif dataclasses.is_dataclass(kind) or issubclass(kind, tuple):
            for name, annotation in typing.get_type_hints(kind).items():
                self.found[kind.__name__ + INSIDE + name] = self.reach(annotation, is_given)

    def function(self, name, function):
        signature = inspect.signature(function, eval_str=True)
        self.found[name] = self.reach(signature.return_annotation, False)
        for position, one in enumerate((one for one in signature.parameters.values() if one.name != "self"), 1):
            traits = self.reach(one.annotation, True)
            if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
                traits["takes"] = one.kind.description
            else:
                traits |= {"required": True} if one.default is one.empty else {"default": plain(one.default)}
                traits |= {} if one.kind is one.KEYWORD_ONLY else {"position": position}
            self.found[name + INSIDE + one.name] = traits

    def members(self, name, kind):
        self.found[name] = {}
        for base in (one for one in reversed(kind.__mro__) if is_ours(one) and one is not Document):
            for member, value in vars(base).items():
                if member.startswith("_") and member not in ("__enter__", "__exit__"):
                    continue
                if isinstance(value, property):
                    returned = inspect.signature(value.fget, eval_str=True).return_annotation
                    self.found[name + INSIDE + member] = self.reach(returned, False)
                elif inspect.isroutine(value):
                    self.function(f"{name}.{member}", getattr(kind, member))

    def instance(self, name, instance):
        self.members(name, type(instance))
        for member, value in vars(instance).items():
            if member.startswith("_"):
                continue
            if is_ours(type(value)):
                self.instance(f"{name}.{member}", value)
            else:
                self.found[name + INSIDE + member] = {}


def sdk():
    walk = Sdk()
    for name in evalledger.__all__:
        walk.found["evalledger" + INSIDE + name] = {}
        if inspect.isfunction(value := getattr(evalledger, name)):
            walk.function(name, value)
        elif issubclass(value, Exception):
            walk.instance(name, value("code", "message"))
            walk.function(f"{name}.__init__", value.__init__)
            walk.found |= {f"{name}{INSIDE}is a {base.__name__}": {} for base in value.__mro__[1:-2]}
        else:
            walk.reach(value, False)
    walk.function("Client.__init__", evalledger.Client.__init__)
    # It connects to nothing until it is asked something.
    with evalledger.Client("http://127.0.0.1", "evl_unused") as client:
        walk.instance("Client", client)
    return walk.found


def referred_to(value):
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"].rpartition("/")[2]
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from referred_to(inner)


def schema_facts(name, schema, is_sent):
    """A choice between one kind and null is that kind's traits, with `null`."""
    schema = dict(schema)
    kinds = list(schema.pop("anyOf", []))
    if {"type": "null"} in kinds:
        kinds.remove({"type": "null"})
        schema["null"] = True
    schema |= kinds.pop() if len(kinds) == 1 else {}
    inside = {f"as {kind.get('type') or next(referred_to(kind), 'any')}": kind for kind in kinds}
    inside |= {f"keys like {pattern}": kind for pattern, kind in schema.pop("patternProperties", {}).items()}
    for key, word in {"items": "each item", "additionalProperties": "each value", "propertyNames": "each key"}.items():
        if isinstance(schema.get(key), dict):
            inside[word] = schema.pop(key)
    if "$ref" in schema:
        schema["type"] = schema.pop("$ref").rpartition("/")[2]
    if "enum" in schema or "const" in schema:
        schema["choices"] = schema.pop("enum", None) or [schema.pop("const")]
    found = {name: {trait: value for trait, value in schema.items() if trait not in NOT_TRAITS}}
    for word, inner in (inside | schema.get("properties", {})).items():
        found |= schema_facts(name + INSIDE + word, inner, is_sent)
    for word in schema.get("required", []):
        found[name + INSIDE + word]["required" if is_sent else "always"] = True
    return found


def http_api(api=None):
    api = api or json.loads(document())
    found, schemas, waiting, sent = {}, api["components"]["schemas"], [], set()
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            name, body = f"{method.upper()} {path}", operation.get("requestBody", {})
            found[name] = {key: value for key, value in operation.items() if key.startswith("x-")}
            found[name] |= {"id": operation["operationId"], "security": operation.get("security", [])}
            for one in operation.get("parameters", []):
                found |= schema_facts(place := f"{name}{INSIDE}{one['in']} {one['name']}", one["schema"], True)
                found[place] |= {"required": True} if one["required"] else {}
            for word, part in (({"body": body} if body else {}) | operation["responses"]).items():
                found[name + INSIDE + word] = {"required": True} if part.get("required") else {}
                for media_type, content in part.get("content", {}).items():
                    place = INSIDE.join([name, word, media_type])
                    found |= schema_facts(place, content.get("schema", {}), word == "body")
            waiting += referred_to([body, operation.get("parameters")])
    while waiting:
        sent.add(name := waiting.pop())
        waiting += set(referred_to(schemas[name])) - sent
    for name, schema in schemas.items():
        found |= schema_facts(name, schema, name in sent)
    return found


INTERFACES = {"cli": command_line, "sdk": sdk, "openapi": http_api}
