"""What a method returns: a rule from a question to a topology, which can be stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from .agent import Role
from .registry import METHOD_KINDS, registry
from .topology import Topology

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Stored:
    """A policy in plain form.

    Attributes:
        plugin: The method plugin whose `restore(stored, roles)` rebuilds it. None is a fixed topology.
        config: JSON values.
        arrays: Weights.
    """

    plugin: str | None
    config: Mapping[str, Any]
    arrays: "Mapping[str, NDArray[Any]]" = field(default_factory=dict)

    def with_part(self, name: str, part: "Stored | None") -> "Stored":
        """Keep another policy inside this one, such as the initializer's."""
        if part is None:
            return self
        config = {**self.config, name: {"plugin": part.plugin, "config": part.config}}
        return Stored(self.plugin, config, {**self.arrays, **{f"{name}/{k}": v for k, v in part.arrays.items()}})

    def split(self, name: str) -> "tuple[Stored, Stored | None]":
        """This without the part of that name, and the part if there is one."""
        if name not in self.config:
            return self, None
        inner = {key.removeprefix(f"{name}/"): v for key, v in self.arrays.items() if key.startswith(f"{name}/")}
        outer = {key: array for key, array in self.arrays.items() if not key.startswith(f"{name}/")}
        return Stored(self.plugin, self.config, outer), Stored(**self.config[name], arrays=inner)

    def restore(self, roles: Sequence[Role]) -> "Policy":
        if self.plugin is None:
            return FixedPolicy(Topology.model_validate(self.config))
        return registry().find(self.plugin, *METHOD_KINDS, what="method").plugin.load().restore(self, roles)


@runtime_checkable
class Policy(Protocol):
    """Gives a topology for a question.

    One that embeds the question also has `encoder`, the encoder's name; one that ignores it has `topology`. It may have
    `explain() -> str` for `topoplug show`, and `within(tokens) -> Policy` for `Designer.within`.
    """

    def design(self, question: str) -> Topology:
        """The team for this question. It calls no language model, and always gives the same answer."""

    def stored(self) -> Stored: ...


@runtime_checkable
class Adaptable(Protocol):
    """A policy that can serve agents other than those it was trained with."""

    def with_roles(self, roles: Sequence[Role]) -> Policy: ...


@dataclass(frozen=True)
class FixedPolicy:
    """One topology for every question."""

    topology: Topology

    def design(self, question: str) -> Topology:
        return self.topology

    def stored(self) -> Stored:
        return Stored(None, self.topology.model_dump(mode="json"))
