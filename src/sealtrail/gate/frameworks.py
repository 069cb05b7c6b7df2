"""Installs the adapter of each framework that the program loads, now or later.

A crew that a governed graph starts must pass the graph's gate, whether or not the program has
imported `sealtrail.crewai`. Outside a gate, an installed adapter changes nothing.
"""

from __future__ import annotations

import logging
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple, cast

from sealtrail.errors import MissingExtra


class Framework(NamedTuple):
    core: str  # Every release has this module, and is in use once it is loaded.
    adapter: str  # A module whose `install()` has the framework's calls pass the current gates.


FRAMEWORKS = {
    "crewai": Framework("crewai.crew", "sealtrail.crewai"),
    "langgraph": Framework("langgraph.pregel", "sealtrail.langgraph"),
    "agents": Framework("agents.function_schema", "sealtrail.openai_agents"),
    "pydantic_ai": Framework("pydantic_ai.agent", "sealtrail.pydantic_ai"),
}
"""By their top-level package."""

_waiting = dict(FRAMEWORKS)
_PACKAGE_OF = {framework.adapter: package for package, framework in FRAMEWORKS.items()}


def install(package: str) -> None:
    import_module(FRAMEWORKS[package].adapter).install()


def _install_or_warn(package: str) -> None:
    try:
        install(package)
    except MissingExtra as error:
        logging.getLogger("sealtrail").warning("%s\nUntil then, its calls pass no gate.", error)


on_loaded: Callable[[str], None] = _install_or_warn
"""Called with a framework's package once that is loaded. `sealtrail run` has a stricter one."""


def follow() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _install_loaded()


def _install_loaded() -> None:
    for package, framework in list(_waiting.items()):
        if framework.core in sys.modules and not _loading.depth[package]:
            _loading.depth[package] += 1  # The adapter's own imports must not come back here.
            try:
                on_loaded(package)
            finally:
                _loading.depth[package] -= 1
            _waiting.pop(package, None)


class _Loading(threading.local):
    """How deep this thread is in each framework's imports. No adapter can import half of one."""

    def __init__(self) -> None:
        self.depth: Counter[str] = Counter()


_loading = _Loading()


class _Loader:
    """Stands in for a module's loader until the module has run."""

    def __init__(self, loader: Any, package: str) -> None:
        self._loader, self._package = loader, package

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        _loading.depth[self._package] += 1
        try:
            self._loader.exec_module(module)
        finally:
            _loading.depth[self._package] -= 1
        _install_loaded()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = _PACKAGE_OF.get(name) or name.partition(".")[0]
        if package not in _waiting:
            return None
        for finder in sys.meta_path:
            find = getattr(finder, "find_spec", None)
            if find and finder is not self and (spec := find(name, path, target)):
                if spec.loader:
                    spec.loader = _Loader(spec.loader, package)
                return cast(ModuleSpec, spec)
        return None


_FINDER = _Finder()
