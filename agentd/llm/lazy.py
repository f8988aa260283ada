"""Imports only the parts of an SDK that are used.

An SDK's packages re-export thousands of generated types, which take over a second and 40 MB to load. We post encoded
bytes and need almost none. So a package's `from … import NAME` lines are parsed, and each runs on first use.

This depends on the SDK's layout, so pyproject.toml allows only the minor version that the tests run against.
"""

import ast
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


class Finder:
    def __init__(self, sdk: str) -> None:
        self.sdk = sdk

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.sdk and not name.startswith(f"{self.sdk}.types"):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.submodule_search_locations:
            spec.loader = Loader(name, spec.origin)
        return spec


class Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        lines = (line for line in ast.parse(self.get_data(self.path)).body if isinstance(line, ast.ImportFrom))
        sources = {
            alias.asname or alias.name: ("." * line.level + line.module, alias.name)
            for line in lines
            if line.module
            for alias in line.names
        }

        def load(name: str) -> Any:
            if name in sources:
                source, original = sources[name]
                return getattr(import_module(source, self.name), original)
            if name.startswith("__") or PathFinder.find_spec(name, module.__path__):  # a submodule, not yet imported
                raise AttributeError(name)
            # The package makes this name in some other way, so its code has to run after all.
            del vars(module)["__getattr__"]
            SourceFileLoader.exec_module(self, module)
            return getattr(module, name)

        vars(module)["__getattr__"] = load


def defer(sdk: str) -> None:
    sys.meta_path.insert(0, Finder(sdk))
