"""What a method returns: a rule from a question to a topology, which can be stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from .agent import Role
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


@runtime_checkable
class Policy(Protocol):
    """A policy that embeds the question also has `encoder`, the encoder's name. One may have `explain() -> str`."""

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
