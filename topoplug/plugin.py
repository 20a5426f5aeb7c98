"""The light description of a plugin, and of its options."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, PluginError, brief, unknown


class Options(BaseModel):
    """Base of every set of options: frozen, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: "Mapping[str, Any] | Options", where: str) -> Self:
        """Validate `values`. An error names `where` they came from, the key and the nearest known key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
                raise InputError(f"{where}: {unknown('option', key, cls.model_fields)}") from None
            message = problem["msg"].removeprefix("Value error, ")
            raise InputError(": ".join(filter(None, [where, key, message]))) from None


@dataclass(frozen=True)
class Plugin:
    """What a hook returns.

    Attributes:
        name: What users type.
        summary: One line for `topoplug plugins`.
        target: The object that does the work, or its "module:attribute", which is imported only when chosen.
        options: The model of its options.
        extra: The extra that holds its dependencies, as pip names it: "my-package[gpu]".
    """

    name: str
    summary: str
    target: str | Callable[..., Any]
    options: type[Options] = Options
    extra: str | None = None

    def load(self) -> Any:
        """Import the target."""
        if not isinstance(self.target, str):
            return self.target
        try:
            return resolve_name(self.target)
        except Exception as error:
            fix = f" Run: pip install '{self.extra}'" if self.extra and isinstance(error, ImportError) else ""
            raise PluginError(f"The plugin {self.name!r} cannot be loaded ({brief(error)}).{fix}") from error
