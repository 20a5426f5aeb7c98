"""Policy gradient over edge probabilities: the training loop of every method that learns a fixed team's edges."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ..policy import Policy
from ..records import Outcome
from ..task import Task
from ..training.engine import Trial
from ..training.run import Run
from .edges import Draw, EdgeSpace, Matrix
from .options import EdgeOptions
from .schedule import Batches, call_tokens


class EdgeModel(Protocol):
    """A torch module that gives the logits of the edges in `space`."""

    space: EdgeSpace

    def parameter_groups(self) -> list[dict[str, Any]]:
        """For the optimiser. A group with no `lr` takes the options'."""

    def __call__(self, tasks: Sequence[Task]) -> tuple[Tensor, Tensor]:
        """The logits, of shape (tasks, slots, slots), and a penalty to add to the loss."""


@runtime_checkable
class EdgeEvolver(Protocol):
    """An evolver that task selectors can look into."""

    def edge_model(self, run: Run, start: Policy | None) -> EdgeModel:
        """Its model as training would start with it."""


def log_probabilities(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """b·log p + (1 − b)·log(1 − p) for each edge that a draw chose, and zero elsewhere: (draws, slots, slots)."""
    edges = torch.as_tensor(np.stack([draw.edges for draw in draws])).to(logits)
    chosen = torch.as_tensor(np.stack([draw.chosen for draw in draws])).to(logits)
    return -chosen * binary_cross_entropy_with_logits(logits.expand_as(edges), edges, reduction="none")


def centred(values: Matrix) -> Matrix:
    """Each row less the mean of the other rows. NaN is no value, and a value with no others becomes zero."""
    counts = np.isfinite(values).sum(0)
    return np.nan_to_num((counts * values - np.nansum(values, 0)) / np.maximum(counts - 1, 1))


def surrogate(
    logits: Tensor, draws: Sequence[Draw], outcomes: Sequence[Outcome], options: EdgeOptions, unit: float
) -> Tensor:
    """A quantity whose gradient estimates that of the reward, from the graphs of one query.

    Every edge shares the team's reward: the score less the price of the tokens. With local credit, an edge into an
    agent also earns the score of that agent's reply, and an edge into the decision its sender's lead over the others.
    """
    team = np.array([[outcome.score - options.token_cost * outcome.tokens / unit] for outcome in outcomes])
    own = np.full((len(draws), len(logits)), np.nan)
    for row, draw, outcome in zip(own, draws, outcomes, strict=True):
        row[draw.slots] = outcome.node_scores or 0
    centre = centred if options.baseline and len(draws) > 1 else np.nan_to_num
    credit = centre(team) + options.local_credit * centre(own)
    sampled = torch.as_tensor(credit).to(logits)[:, None, :] * log_probabilities(logits, draws)

    counts = np.isfinite(own).sum(0) * np.any([draw.chosen[:, -1] for draw in draws], axis=0)
    leads = centred(np.nansum(own, 0) / np.where(counts, counts, np.nan))
    return (
        sampled.sum() / len(draws) + options.local_credit * torch.as_tensor(leads).to(logits) @ logits[:, -1].sigmoid()
    )


def policy_gradient(
    run: Run, model: EdgeModel, options: EdgeOptions, batches: Batches | None = None, share: float = 1.0
) -> Iterator[int]:
    """Take `options.steps` steps, yielding the number of each. They use up the budget, or this share of the tasks."""
    optimiser = torch.optim.Adam(model.parameter_groups(), options.lr, betas=(0.5, 0.99))
    guess = (len(run.roles) + options.graphs) * call_tokens(run)
    steps = (batches or Batches(run, options.epochs)).steps(
        options.steps, guess, most=options.batch or math.inf, share=share
    )
    for step, batch in enumerate(steps, start=1):
        run.progress(f"step {step} of {options.steps}")
        logits, penalty = model([task for task, _ in batch])
        probabilities = logits.detach().sigmoid().cpu().numpy()
        drawn = [[model.space.sample(p, run.rng) for _ in range(options.graphs)] for p in probabilities]
        outcomes = iter(
            run.rollouts(
                Trial(task, draw.topology, sample, score_nodes=options.local_credit > 0)
                for (task, sample), draws in zip(batch, drawn, strict=True)
                for draw in draws
            )
        )
        gains = []
        for query_logits, draws in zip(logits, drawn, strict=True):
            kept = [(draw, outcome) for draw in draws if (outcome := next(outcomes))]
            if len(kept) >= min(2, options.graphs):
                valid, results = zip(*kept, strict=True)
                gains.append(surrogate(query_logits, valid, results, options, call_tokens(run)))
        if gains:
            optimiser.zero_grad()
            (penalty - torch.stack(gains).mean()).backward()
            optimiser.step()
        yield step
