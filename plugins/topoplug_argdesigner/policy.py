"""A trained generator as a policy."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from topoplug import Role, Stored, Topology, learning

from .graphs import GraphSpace
from .network import Generator, Sizes


@dataclass(frozen=True)
class ArgPolicy:
    network: Generator
    space: GraphSpace
    encoder: str

    def inputs(self, questions: learning.Vectors) -> Tensor:
        return torch.as_tensor(questions).to(self.network.centre)

    def graphs(self, decisions: learning.Decisions) -> list[Topology]:
        names, graphs = self.space.names, []
        for roles, edges in zip(decisions.roles.tolist(), decisions.edges.cpu().numpy(), strict=True):
            nodes = [names[role] for role in roles if role < len(names)]
            graphs.append(self.space.graph(nodes, np.argwhere(edges.T).tolist()))
        return graphs

    def generate(self, questions: learning.Vectors, source: torch.Generator | None = None) -> list[Topology]:
        """A graph for each question: drawn from `source`, or else by the likeliest decision at each step."""
        with torch.inference_mode():
            inputs = self.inputs(questions)
            return self.graphs(self.network.walk(inputs, self.network.condition(inputs), source=source).decisions)

    def design(self, question: str) -> Topology:
        return self.generate(learning.embed_one(question, self.encoder)[None])[0]

    def with_roles(self, roles: Sequence[Role]) -> Self:
        """A known role keeps its vector under any name. A new one gets its description's embedding."""
        arrays, matches = learning.arrays_of(self.network), learning.match_roles(roles, self.space.roles, self.encoder)
        fresh = learning.embed([role.text for role in roles], self.encoder)
        known, offsets = arrays["roles"], arrays["offsets"]
        arrays["roles"] = np.stack([new if at is None else known[at] for at, new in zip(matches, fresh, strict=True)])
        arrays["offsets"] = np.stack([offsets.mean(0) if at is None else offsets[at] for at in matches])
        arrays["once"] = np.array([role.once for role in roles])
        sizes = self.network.sizes.model_copy(update={"roles": len(roles)})
        network = learning.restored(lambda: Generator(sizes), arrays)
        return replace(self, network=network, space=replace(self.space, roles=tuple(roles)))

    def stored(self) -> Stored:
        config = {"sizes": self.network.sizes.model_dump(), "decision": self.space.decision, "encoder": self.encoder}
        return Stored("argdesigner", config, learning.arrays_of(self.network))

    @classmethod
    def restore(cls, stored: Stored, roles: Sequence[Role]) -> Self:
        sizes = Sizes.model_validate(stored.config["sizes"] | {"roles": len(roles)})
        space = GraphSpace(tuple(roles), sizes.min_agents, sizes.max_agents, stored.config["decision"])
        return cls(learning.restored(lambda: Generator(sizes), stored.arrays), space, stored.config["encoder"])
