"""Released names that have moved or gone. Nothing in the product imports from here."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import CodeType, ModuleType

from agent.compat.modules import MODULES
from agent.compat.names import NAMES


class _Facade(ModuleType):
    """A released module with names of its own. Others are read from, and set on, the module that it became."""

    def __getattr__(self, name: str) -> object:
        if successor := self._successor_for(name):
            return getattr(successor, name)
        return released_name(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        vars(self._successor_for(name) or self)[name] = value

    def __delattr__(self, name: str) -> None:
        del vars(self._successor_for(name) or self)[name]

    def __dir__(self) -> list[str]:
        today = dir(import_module(MODULES[self.__name__])) if self.__name__ in MODULES else []
        return [*{*today, *vars(self)}]

    def _successor_for(self, name: str) -> ModuleType | None:
        is_own = name.startswith("__") or name in NAMES[self.__name__] or self.__name__ not in MODULES
        return None if is_own else import_module(MODULES[self.__name__])


class _ReleasedModule(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Facade(spec.name) if spec.name in NAMES else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        if old in NAMES:
            vars(module).update({name: resolve_name(today) for name, today in NAMES[old].items()})
        else:
            sys.modules[old] = import_module(MODULES[old])

    def get_code(self, old: str) -> CodeType:
        """For `python -m`."""
        run = f"import runpy; runpy.run_module({MODULES[old]!r}, run_name=__name__)" if old in MODULES else ""
        return compile(run, old, "exec")


def released_module(name: str) -> ModuleSpec | None:
    return ModuleSpec(name, _ReleasedModule()) if name in MODULES or name in NAMES else None


def released_name(module: ModuleType, name: str) -> object:
    """What `module` lacks today."""
    names = NAMES.get(module.__name__, {})
    if name in names:
        return resolve_name(names[name])
    if name == "__all__" and names:
        return [each for each in {*dir(module), *names} if not each.startswith("_")]
    if released_module(inner := f"{module.__name__}.{name}"):
        return import_module(inner)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
