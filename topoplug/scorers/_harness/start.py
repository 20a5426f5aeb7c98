"""Builds the other modules of the harness from their text."""

import builtins
import sys
from types import ModuleType

_PACKAGE = "harness"


def assemble(sources: dict[str, str]) -> ModuleType:
    """The last of the modules. They keep their own builtins, and the solution cannot import them."""
    pristine = dict(vars(builtins))
    module = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    for name, source in sources.items():
        module = sys.modules[f"{_PACKAGE}.{name}"] = ModuleType(f"{_PACKAGE}.{name}")
        vars(module).update(__package__=_PACKAGE, __builtins__=pristine)
        exec(compile(source, f"<{name}>", "exec"), vars(module))
    for name in sources:
        del sys.modules[f"{_PACKAGE}.{name}"]
    del sys.modules[_PACKAGE]
    return module
