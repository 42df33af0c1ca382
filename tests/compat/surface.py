"""What a checkout offers to programs. As a script, it prints that of the working directory as JSON."""

import argparse
import ast
import dis
import enum
import importlib
import inspect
import json
import pkgutil
import sys
from functools import partial
from pathlib import Path
from typing import TypeVar

import yaml

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")


def modules(root):
    paths = (path.relative_to(root).with_suffix("") for path in sorted((root / "agent").rglob("*.py")))
    return [".".join(path.parts).removesuffix(".__init__") for path in paths]


def defined_names(module):
    """Functions, classes and constants, without what it only imports."""
    for statement in ast.parse(Path(module.__file__).read_text(encoding="utf-8")).body:
        if hasattr(statement, "name"):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            stored = (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store))
            names = (node.id for node in stored if hasattr(module, getattr(node, "id", "")))
            yield from (name for name in names if name != "log" and not isinstance(getattr(module, name), TypeVar))


def call_shape(thing):
    if not (inspect.isroutine(thing) or inspect.isclass(thing)) or isinstance(thing, enum.EnumType):
        return None
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:  # An exception with the built-in constructor.
        return None
    return {
        "awaited": inspect.iscoroutinefunction(thing),
        "parameters": [[p.name, p.kind.name, p.default is p.empty and p.kind.name not in VARIADIC] for p in parameters],
    }


def members(cls):
    """With those that it inherits from the project's classes, and those that its constructor sets."""
    found = {}
    for base in (base for base in cls.__mro__ if base.__module__.startswith("agent.")):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            found |= {step.argval: None for step in dis.get_instructions(constructor) if step.opname == "STORE_ATTR"}
        found |= {name: call_shape(getattr(cls, name)) for name in vars(base) if not name.startswith("_")}
    if isinstance(cls, enum.EnumType):
        found |= {f"{name}={member.value}": None for name, member in cls.__members__.items()}
    return {name: shape for name, shape in found.items() if not name.startswith("_")}


def describe(thing):
    return {"call": call_shape(thing), "members": members(thing) if inspect.isclass(thing) else {}}


def python_names(root):
    def public(module):
        return {name: describe(getattr(module, name)) for name in defined_names(module) if not name.startswith("_")}

    return {name: public(importlib.import_module(name)) for name in modules(root)}


def flags():
    for command in importlib.import_module("agent.cli.main").COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"agent.cli.{command.replace('-', '_')}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"daemonfit {command} {flag}"
                yield from (f"daemonfit {command} {flag}={choice}" for choice in action.choices or ())


def schema_fields(schema, path):
    yield path
    yield from (f"{path}={value}" for value in schema.get("enum", ()))
    for name, child in schema.get("properties", {}).items():
        yield from schema_fields(child, f"{path}.{name}")
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            yield from schema_fields(schema[key], f"{path}[]")


def chart_values(values, path):
    yield path
    for name, child in values.items() if isinstance(values, dict) else ():
        yield from chart_values(child, f"{path}.{name}")


def interface(root):
    """Flags, CRD fields and chart values."""
    chart = root / "daemonset/chart"
    found = {*flags(), *chart_values(yaml.safe_load((chart / "values.yaml").read_bytes()), "values")}
    found |= {*schema_fields(json.loads((chart / "values.schema.json").read_bytes()), "values")}
    for crd in (yaml.safe_load(path.read_bytes())["spec"] for path in (chart / "crds").glob("*.yaml")):
        for version in (version for version in crd["versions"] if version["served"]):
            found |= {*schema_fields(version["schema"]["openAPIV3Schema"], f"{crd['names']['kind']}/{version['name']}")}
    return sorted(found)


def takes_every_call(old, new):
    if old is None or new is None:
        return old is None

    def names(shape, *kinds, required=False):
        return [name for name, kind, needed in shape["parameters"] if kind in kinds and needed >= required]

    was, now = partial(names, old), partial(names, new)
    by_name, every = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY"), (*POSITIONAL, "KEYWORD_ONLY")
    return (
        old["awaited"] == new["awaited"]
        and now(*POSITIONAL)[: len(was(*POSITIONAL))] == was(*POSITIONAL)
        and {*was(*by_name)} <= {*now(*by_name)}
        and {*now(*every, required=True)} <= {*was(*every, required=True)}
        and all(now(kind) or not was(kind) for kind in VARIADIC)
    )


def broken_names(released):
    """What today's code no longer offers of a release's `python_names`."""
    for module, names in released.items():
        try:
            importlib.import_module(module)
        except ImportError:
            yield f"gone: {module}"
            continue
        for name, old in names.items():
            try:
                new = describe(pkgutil.resolve_name(path := f"{module}:{name}"))
            except (AttributeError, ImportError):
                yield f"gone: {path}"
                continue
            if not takes_every_call(old["call"], new["call"]):
                yield f"called differently: {path}"
            for member, shape in old["members"].items():
                if member not in new["members"]:
                    yield f"gone: {path}.{member}"
                elif not takes_every_call(shape, new["members"][member]):
                    yield f"called differently: {path}.{member}"


if __name__ == "__main__":
    sys.path[0] = str(Path.cwd())
    json.dump({"python": python_names(Path.cwd()), "interface": interface(Path.cwd())}, sys.stdout)
