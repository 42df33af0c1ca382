"""Released names that have moved or gone. Nothing in the product imports from here."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

from agent.compat.modules import MODULES
from agent.compat.names import NAMES


class _MovedModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        successor = import_module(MODULES[old]) if old in MODULES else None
        if successor and old not in NAMES:
            sys.modules[old] = successor
            return
        kept = {name: value for name, value in (vars(successor) if successor else {}).items() if name[:2] != "__"}
        vars(module).update(kept | {name: released_name(old, name) for name in NAMES[old]})


def released_module(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _MovedModule()) if name in MODULES or name in NAMES else None


def released_name(module: str, name: str) -> object:
    if name not in NAMES.get(module, ()):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return resolve_name(NAMES[module][name])
