"""AgentPrune, from "Cut the Crap: An Economical Communication Pipeline for LLM-based Multi-Agent Systems".

It maximises E[u] − Σ ‖S‖* − Σ max(0, ‖A − S‖F − δ) over the spatial and the temporal soft mask S = A ⊙ σ(θ), where
A is the starting topology, then removes the edges with the lowest θ.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from topoplug import FixedPolicy, Policy, Run, Task, learning

from . import AgentPruneOptions


class Masks(torch.nn.Module):
    """The logits θ, which every round and query shares: `spatial` and `temporal` (N, N), and `decision` (N)."""

    def __init__(self, space: learning.EdgeSpace, start: learning.Matrix, options: AgentPruneOptions) -> None:
        super().__init__()
        self.space, self.options = space, options
        logits = torch.as_tensor(start)
        self.spatial, self.temporal = (torch.nn.Parameter(logits[:-1, :-1].clone()) for _ in range(2))
        self.decision = torch.nn.Parameter(logits[:-1, -1].clone(), requires_grad=options.decision_start < 1)
        self.anchors = [torch.as_tensor(space.allowed[blocks[-1]]) for _, blocks in self.kinds()]

    def kinds(self) -> list[tuple[Tensor, list[tuple[slice, slice]]]]:
        """Each kind of edge between agents, and where it lies. One round has no temporal edges to learn or prune."""
        block, rounds = self.space.block, range(self.space.rounds)
        kinds = [(self.spatial, [block(t, t) for t in rounds]), (self.temporal, [block(t - 1, t) for t in rounds[1:]])]
        return [(logits, blocks) for logits, blocks in kinds if blocks]

    def logits(self) -> Tensor:
        unrolled = torch.zeros(self.space.allowed.shape, dtype=self.spatial.dtype)
        for logits, blocks in self.kinds():
            for block in blocks:
                unrolled[block] = logits
        unrolled[-1 - len(self.decision) : -1, -1] = self.decision
        return unrolled

    def penalty(self) -> Tensor:
        options, total = self.options, torch.zeros(())
        for (logits, blocks), anchor in zip(self.kinds(), self.anchors, strict=True):
            live = torch.as_tensor(self.space.allowed[blocks[-1]])
            distance = torch.linalg.norm(anchor.double() - live * logits.sigmoid())
            total = total + options.low_rank * learning.nuclear_norm(logits, live)
            total = total + options.anchor * (distance - options.delta).relu()
        return total

    def forward(self, tasks: Sequence[Task]) -> tuple[Tensor, Tensor]:
        return self.logits().expand(len(tasks), -1, -1), self.penalty()

    def prune(self, run: Run) -> None:
        allowed = self.space.allowed.copy()
        for logits, blocks in self.kinds():
            kept = learning.pruned(allowed[blocks[-1]], logits.detach().numpy(), self.options.prune_rate, run.rng)
            for block in blocks:
                allowed[block] &= kept
        self.space = replace(self.space, allowed=allowed)


class AgentPrune:
    restore = learning.SampledPolicy.restore

    def __init__(self, options: AgentPruneOptions) -> None:
        self.options = options

    def edge_model(self, run: Run, start: Policy | None) -> Masks:
        options = self.options
        return Masks(learning.edge_space(run, start, options), learning.starting_logits(run, start, options), options)

    def evolve(self, run: Run, start: Policy | None) -> Policy:
        options, masks, prunes = self.options, self.edge_model(run, start), 0
        for step in learning.policy_gradient(run, masks, options):
            while prunes < min(step * options.prunes // options.steps, options.prunes - 1):
                masks.prune(run)
                prunes += 1
        masks.prune(run)
        probabilities = masks.logits().detach().sigmoid().numpy()
        if options.frozen:
            keep = learning.threshold(run, masks.space, [probabilities], options)
            return FixedPolicy(masks.space.likeliest(probabilities, keep, options.keep_heard))
        return learning.SampledPolicy("agentprune", masks.space, probabilities)
