"""ARG-Designer (arXiv 2507.18224): generates a team and its edges for each question."""

from typing import Literal

from pydantic import Field

from topoplug import Plugin, hookimpl
from topoplug.learning import DEFAULT_ENCODER, RewardOptions


class ArgDesignerOptions(RewardOptions):
    token_cost: float = Field(default=0.007, ge=0)
    """The score given up for each single agent's worth of tokens that a query costs."""
    encoder: str = DEFAULT_ENCODER
    """Embeds questions and roles: any Hugging Face encoder."""
    min_agents: int = Field(default=1, ge=1)
    max_agents: int = Field(default=4, ge=1, le=12)
    decision: Literal["sinks", "all"] = "sinks"
    """Whom the decision hears: the agents that nobody else reads, or everyone. One voice needs no judge."""
    critic: bool = True
    """Choose the graphs to verify, and weigh the verified ones, by a model of all outcomes so far."""
    temperature: float = Field(default=0.01, gt=0)
    """A verified graph's weight falls by e for each this much reward that the critic expects it to lose."""
    cold_start: float = Field(default=0.4, gt=0, lt=1)
    """The share of the budget that the first stage spends."""
    replay: float = Field(default=1.0, ge=0, le=1)
    """The share of the first stage's graphs that the second stage trains on again."""
    queries: int | None = Field(default=None, ge=2)
    """Training questions, at most. By default as many as the budget allows."""
    alpha: float = Field(default=0.5, gt=0, lt=1)
    """The weight of the roles' loss; the edges' is 1 − alpha."""
    width: int = Field(default=64, ge=4, le=1024)
    """Of the hidden layers."""
    steps: int = Field(default=300, ge=1)
    """Gradient steps in the second stage. The first takes half as many."""
    batch: int = Field(default=64, ge=1)
    lr: float = Field(default=3e-3, gt=0)
    dropout: float = Field(default=0.3, ge=0, lt=1)
    """On the question's embedding."""
    validation: float = Field(default=0.0, ge=0, le=0.5)
    """The share of the questions held out to choose each stage's best checkpoint."""
    device: str = "cpu"
    """Where the generator trains. It serves on the CPU."""


@hookimpl
def topoplug_evolvers() -> list[Plugin]:
    summary = "Generates a team for each question, learned from graphs that solved their questions."
    return [Plugin("argdesigner", summary, "topoplug_argdesigner.method:ArgDesigner", ArgDesignerOptions)]
