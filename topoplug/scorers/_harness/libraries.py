"""Keeps the builtins and the libraries that tests use as they were before the solution ran."""

import ast
import builtins
import sys
from contextlib import suppress
from importlib import import_module
from sys import setprofile, settrace
from types import ModuleType
from typing import Any

SOLUTION = "solution"
"""The name under which tests may import the solution."""
_MISSING = object()


class Libraries:
    """Imports what the tests import, and remembers it. To be made before the solution is loaded.

    Attributes:
        assumed: The standard modules that the tests use and leave to the solution to import.
    """

    def __init__(self, trees: list[ast.Module], free_names: set[str]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        self._registry = sys.modules
        self._modules: dict[str, ModuleType] = {}
        self._used: list[tuple[object, str, object]] = []
        self._patched = _patched_by_tests(nodes)
        self.assumed = _assumed_modules(nodes, free_names)
        self._named: dict[str, object] = dict(self.assumed)
        for node in nodes:
            with suppress(Exception):  # the tests will meet it again, and may expect it
                self._import(node)
        for node in nodes:
            if isinstance(node, ast.Attribute):
                self._resolve(node)
        owners = [builtins, *self._modules.values(), *self._named.values(), *(value for *_, value in self._used)]
        distinct = {id(owner): owner for owner in owners if isinstance(owner, ModuleType | type) and owner is not sys}
        self._contents = [(owner, dict(vars(owner))) for owner in distinct.values()]

    def __contains__(self, value: object) -> bool:
        """Whether the tests take this very object from a library."""
        return any(value is used for *_, used in self._used)

    def is_imported(self, name: str) -> bool:
        return name in self._named

    def restore_all(self) -> None:
        """Undo every change to the builtins, and to the modules and classes that the tests name."""
        for owner, contents in self._contents:
            for name, value in contents.items():
                if vars(owner).get(name, _MISSING) is not value:
                    _put(owner, name, value)
        self.restore_used()

    def restore_used(self) -> None:
        """Undo changes to just what the tests name, which is quick enough to follow every call."""
        settrace(None)  # a trace function can jump over an assert
        setprofile(None)
        self._registry.update(self._modules)
        for owner, name, value in self._used:
            if name not in self._patched and getattr(owner, name, _MISSING) is not value:
                _put(owner, name, value)

    def _import(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                if package not in (SOLUTION, "__main__"):
                    module = self._module(alias.name)
                    self._named[alias.asname or package] = module if alias.asname else self._module(package)
        elif isinstance(node, ast.ImportFrom) and node.module and node.module not in (SOLUTION, "__main__"):
            module = self._module(node.module)
            for alias in node.names:
                self._named[alias.asname or alias.name] = self._attribute(module, alias.name)

    def _module(self, name: str) -> ModuleType:
        self._modules[name] = import_module(name)
        return self._modules[name]

    def _resolve(self, node: ast.expr) -> object:
        """What a dotted name such as `math.isclose` stands for, if it starts at a library."""
        if isinstance(node, ast.Name):
            return self._named.get(node.id, _MISSING)
        if isinstance(node, ast.Attribute):
            return self._attribute(self._resolve(node.value), node.attr)
        return _MISSING

    def _attribute(self, owner: object, name: str) -> object:
        if not isinstance(owner, ModuleType) or owner is sys:
            return _MISSING
        value = getattr(owner, name, _MISSING)
        if value is not _MISSING and not any(owner is known and name == used for known, used, _ in self._used):
            self._used.append((owner, name, value))
        return value


def _put(owner: object, name: str, value: Any) -> None:
    with suppress(AttributeError, TypeError):  # what cannot be set cannot have been replaced
        setattr(owner, name, value)


def _patched_by_tests(nodes: list[ast.AST]) -> set[str]:
    """The attributes that the tests may replace themselves, by assignment or as in `patch("random.random")`."""
    stored = {node.attr for node in nodes if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    patches = [call for call in calls if any(word in ast.unparse(call.func) for word in ("patch", "setattr"))]
    targets = [part.value for call in patches for part in call.args if isinstance(part, ast.Constant)]
    return stored | {str(target).rpartition(".")[2] for target in targets}


def _assumed_modules(nodes: list[ast.AST], free_names: set[str]) -> dict[str, ModuleType]:
    """A name such as `queue` or `datetime` is the module only if the module has all that the tests ask of it."""
    asked: dict[str, set[str]] = {}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            asked.setdefault(node.value.id, set()).add(node.attr)
    modules = {}
    for name in asked.keys() & free_names & sys.stdlib_module_names:
        with suppress(ImportError):
            module = import_module(name)
            if all(hasattr(module, attribute) for attribute in asked[name]):
                modules[name] = module
    return modules
