"""ARG-Designer's curriculum: verify dense graphs and fit them, then verify leaner graphs and fit those."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from topoplug import InputError, Policy, Run, Task, Topology, Trial, learning

from . import ArgDesignerOptions
from .graphs import GraphSpace
from .network import Generator, Sizes
from .policy import ArgPolicy

COLD_BATCHES, LEAN_BATCHES = 3, 8
AGENTS_TRIED_ALONE = 6
LEADERS, POSTERIOR_DRAWS = 12, 4
Propose = Callable[[list[Task]], list[list[Topology]]]


class ArgDesigner:
    restore = ArgPolicy.restore

    def __init__(self, options: ArgDesignerOptions) -> None:
        if options.min_agents > options.max_agents:
            raise InputError("argdesigner: min_agents is more than max_agents.")
        self.options = options

    def evolve(self, run: Run, start: Policy | None) -> Policy:
        return Curriculum(run, start, self.options).train()


class Curriculum:
    def __init__(self, run: Run, start: Policy | None, options: ArgDesignerOptions) -> None:
        self.run, self.start, self.options = run, start, options
        self.space = GraphSpace(run.roles, options.min_agents, options.max_agents, options.decision)
        self.batches = learning.Batches(run, epochs=2, tasks=options.queries)
        self.roles = learning.embed([role.text for role in run.roles], options.encoder)

    def train(self) -> ArgPolicy:
        run, options = self.run, self.options
        with run.spending(options.cold_start):
            self.verify(self.dense, COLD_BATCHES, "cold start", options.cold_start)
        policy, cold = self.untrained(), self.examples()
        self.fit(policy, cold, options.steps // 2)

        self.verify(partial(self.promising if options.critic else self.lean, policy), LEAN_BATCHES, "lean graphs", 1)
        forgotten = {example for example in cold if run.rng.random() >= options.replay}
        if not self.fit(policy, [example for example in self.examples() if example not in forgotten], options.steps):
            raise InputError(
                "No graph scored above zero on any question, so argdesigner has nothing to learn from. "
                "Check the scorer and the tasks' answers against the agents' replies."
            )
        policy.network.cpu()
        return policy

    def untrained(self) -> ArgPolicy:
        options, run = self.options, self.run
        limits = options.model_dump(include={"width", "min_agents", "max_agents"})
        network = learning.seeded(
            Generator(Sizes(embedding=self.roles.shape[1], roles=len(run.roles), **limits)), run.rng
        )
        network.roles, network.once = torch.as_tensor(self.roles), torch.tensor([role.once for role in run.roles])
        network.centre = torch.as_tensor(run.landmarks(options.encoder).mean(0))
        return ArgPolicy(learning.on_device(network.eval(), options.device), self.space, options.encoder)

    def verify(self, propose: Propose, batches: int, doing: str, share: float) -> None:
        """Run proposed graphs, in batches that use up the budget or this share of the remaining questions."""
        run = self.run
        guess = len(run.roles) * learning.call_tokens(run)
        for batch in self.batches.steps(batches, guess, share=share):
            run.progress(doing)
            graphs = propose([task for task, _ in batch])
            run.rollouts(
                Trial(task, graph, sample, score_nodes=True)
                for (task, sample), proposed in zip(batch, graphs, strict=True)
                for graph in proposed
            )

    def dense(self, tasks: list[Task]) -> list[list[Topology]]:
        """The cold start: each question gets complete graphs, the initializer's, and with a critic, agents alone."""
        rng, space, proposals = self.run.rng, self.space, []
        for task in tasks:
            if self.options.critic:
                graphs = [space.blueprint("complete", 3, rng), space.blueprint("debate", 3, rng)]
                alone = rng.permutation(len(space.names))[: AGENTS_TRIED_ALONE if space.min_agents == 1 else 0]
                graphs += [Topology.single(space.names[at]) for at in alone]
            else:
                graphs = [space.blueprint("complete", size, rng) for size in range(3, max(3, space.max_agents) + 1)]
            given = [] if self.start is None else [self.start.design(task.question)]
            proposals.append(graphs + [space.graph(g.nodes, g.edges) for g in given if space.fits(g.nodes)])
        return proposals

    def lean(self, policy: ArgPolicy, tasks: list[Task]) -> list[list[Topology]]:
        """The paper's second stage: simple blueprints, and a graph from the first stage's model with a part removed."""
        rng, space, proposals = self.run.rng, self.space, []
        shapes: list[tuple[learning.Shape, int]] = [("chain", 1), ("chain", 2), ("chain", 3), ("star", 3)]
        for size in range(4, space.max_agents + 1):
            shapes += [("chain", size), ("star", size), ("layered", size)]
        for drawn in policy.generate(self.run.embed(tasks, policy.encoder), learning.generator(rng)):
            smaller = space.pruned(drawn) or [drawn]
            proposals.append([smaller[rng.integers(len(smaller))], *(space.blueprint(*shape, rng) for shape in shapes)])
        return proposals

    def promising(self, policy: ArgPolicy, tasks: list[Task]) -> list[list[Topology]]:
        """Of the lean graphs, those seen, and the best ones' neighbours: the critic's choice, and a plausible rival."""
        run, cost, seen = self.run, self.options.token_cost, self.examples()
        critic, questions = self.critic(seen)[0], run.embed(tasks, policy.encoder)
        proposed = [graph for graphs in self.lean(policy, tasks[:LEADERS]) for graph in graphs]
        pool = [graph for graph in dict.fromkeys(e.topology for e in seen) if self.space.holds(graph)]
        pool = list(dict.fromkeys(pool + proposed))
        wins = np.bincount(critic.rewards(questions, pool, cost).argmax(1))
        for leader in np.argsort(-wins, kind="stable")[: min(LEADERS, np.count_nonzero(wins))]:
            pool += self.space.pruned(pool[leader]) + self.space.grown(pool[leader])
        pool = list(dict.fromkeys(pool))
        best = critic.rewards(questions, pool, cost).argmax(1)
        rivals = [critic.rewards(questions, pool, cost, run.rng).argmax(1) for _ in range(POSTERIOR_DRAWS)]
        return [[pool[best[at]], pool[rivals[at % POSTERIOR_DRAWS][at]]] for at in range(len(tasks))]

    def examples(self) -> list[learning.Example]:
        return learning.examples(self.run.outcomes, self.space.names)

    def critic(self, seen: Sequence[learning.Example]) -> tuple[learning.Critic, dict[str, learning.Vectors]]:
        questions = self.run.questions(seen, self.options.encoder)
        return learning.Critic(seen, questions, self.space.names, self.roles), questions

    def fit(self, policy: ArgPolicy, seen: Sequence[learning.Example], steps: int) -> bool:
        """Maximise the likelihood of the verified graphs. False if there are none."""
        run, options, network = self.run, self.options, policy.network
        verified = [example for example in seen if example.score > 0 and self.space.holds(example.topology)]
        if not verified:
            return False
        critic, questions = self.critic(seen)
        weights = np.array([example.score for example in verified])
        if options.critic:
            weights = critic.weights(verified, questions, options.token_cost, options.temperature)
        inputs = policy.inputs(np.stack([questions[example.task] for example in verified]))
        decisions = learning.Decisions.of([example.topology for example in verified], self.space.names).to(
            inputs.device
        )
        held = learning.held_out((example.task for example in verified), options.validation, run.rng)
        source = learning.generator(run.rng)

        def losses(rows: learning.Indices) -> Tensor:
            given = inputs[rows]
            if network.training:
                given = learning.dropped(given, network.centre, options.dropout, source)
            return network.walk(given, network.condition(given), given=decisions[rows]).loss(options.alpha)

        learning.fit(
            network,
            lambda rows, _: losses(rows).mean(),
            weights * ~held,
            run.rng,
            steps=steps,
            batch=options.batch,
            lr=options.lr,
            validate=(lambda: losses(np.flatnonzero(held)).cpu().numpy() @ weights[held]) if held.any() else None,
            tick=partial(run.progress, "fitting the generator"),
        )
        return True
