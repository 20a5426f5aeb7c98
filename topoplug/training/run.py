"""What a method is given: the agents and tasks, seeded randomness, and the door to the rollout engine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..agent import Role
from ..errors import BudgetError
from ..learning.corpus import Example
from ..learning.encoder import Vectors, embed, topical_turn
from ..learning.options import DEFAULT_ENCODER
from ..records import Outcome
from ..task import Task
from ..topology import Topology
from .engine import Engine, Trial

LANDMARKS = 96


class Run:
    """One training run. A method that takes all its randomness from `rng` is resumed exactly, by replay.

    Attributes:
        roles: The agents, in the user's order.
        tasks: The tasks to learn from, in a seeded order.
        reader: The name of the scorer's reader. Without one there can be no votes or exits.
        rng: The only source of randomness.
        diagnostics: JSON values for the run's result, under the plugin's name.
    """

    def __init__(
        self,
        engine: Engine,
        roles: Sequence[Role],
        tasks: Sequence[Task],
        reader: str | None,
        seed: int,
        report: Callable[[str], None],
    ) -> None:
        self.roles, self.reader, self.rng = tuple(roles), reader, np.random.default_rng(seed)
        self.tasks = [tasks[index] for index in self.rng.permutation(len(tasks))]
        self.diagnostics: dict[str, Any] = {}
        self._engine, self._report = engine, report
        self._by_key = {task.key: task for task in self.tasks}
        self._vectors: dict[tuple[str, str], Vectors] = {}

    @property
    def remaining(self) -> float:
        """The tokens that are left to spend."""
        return max(0.0, self._engine.limit - self._engine.ledger.spent)

    @property
    def outcomes(self) -> list[Outcome]:
        """Every outcome so far, earlier plugins' included."""
        return list(self._engine.outcomes.values())

    def task(self, key: str) -> Task:
        return self._by_key[key]

    def rollouts(self, trials: Iterable[Trial]) -> list[Outcome | None]:
        """Run trials, many at once. None marks one that failed or could not be afforded: learn nothing from it."""
        return self._engine.run(list(trials))

    def estimate(self, topology: Topology) -> float:
        """The tokens of one rollout with no call reused, judged by the calls so far. Before any, it is a low guess."""
        return self._engine.ledger.estimate(topology)

    def require(self, tokens: float, what: str) -> None:
        """Refuse a budget that cannot spare `tokens` more for `what`."""
        if tokens > self.remaining:
            raise BudgetError(
                f"The budget is too small to learn from: {what} needs at least {tokens:,.0f} more tokens, and has "
                f"{self.remaining:,.0f}. Raise the budget well past that, or use fewer agents."
            )

    @contextmanager
    def spending(self, share: float) -> Iterator[None]:
        """Within the block, only this share of what remains can be spent."""
        outer, refused = self._engine.limit, self._engine.refused
        self._engine.limit -= (1 - share) * self.remaining
        try:
            yield
        finally:
            self._engine.limit = outer
            self._engine.refused = refused if share < 1 else self._engine.refused

    def progress(self, doing: str) -> None:
        """Say what the method is doing. Call it often in long computations: a cancelled run stops here."""
        self._report(doing)

    def landmarks(self, encoder: str) -> Vectors:
        """Embeddings of the opening turns of some tasks."""
        openings = [
            next(str(turn.text) for turn in task.messages if turn.type == "human") for task in self._some_tasks()
        ]
        return self._embedded(openings, encoder)

    def embed(self, tasks: Sequence[Task], encoder: str = DEFAULT_ENCODER) -> Vectors:
        """Each task's question as a unit vector. In a conversation it is the turn that the designer will read."""
        landmarks = self.landmarks(encoder) if any(task.conversation for task in tasks) else None
        return self._embedded([topical_turn(task.messages, encoder, landmarks) for task in tasks], encoder)

    def questions(self, seen: Iterable[Example], encoder: str = DEFAULT_ENCODER) -> dict[str, Vectors]:
        """The embedding of each example's task, by its key."""
        keys = list(dict.fromkeys(example.task for example in seen))
        return dict(zip(keys, self.embed([self.task(key) for key in keys], encoder), strict=True))

    def _some_tasks(self) -> list[Task]:
        return list(self._by_key.values())[:LANDMARKS]

    def _embedded(self, texts: list[str], encoder: str) -> Vectors:
        if new := [text for text in dict.fromkeys(texts) if (encoder, text) not in self._vectors]:
            self._vectors |= {(encoder, text): vector for text, vector in zip(new, embed(new, encoder), strict=True)}
        return np.stack([self._vectors[encoder, text] for text in texts])
