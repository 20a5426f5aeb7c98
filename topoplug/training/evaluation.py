"""Measures a team on labelled tasks, through the same graphs that serve it."""

import itertools
import time
from collections.abc import Iterable
from functools import partial
from statistics import fmean
from typing import Any, Unpack

from langchain_core.runnables import Runnable

from ..agent import Agent
from ..designer import Designer
from ..digests import digest
from ..errors import BudgetError, RunStopped
from ..records import Evaluation
from ..task import Task
from ..topology import Topology
from .engine import Trial
from .host import Host, run_awaited, run_blocking
from .setup import Settings, Setup

Subject = Designer | Topology | Agent | Runnable[Any, Any]


def evaluate(
    designer: Subject,
    agents: Iterable[Agent],
    tasks: Iterable[Task],
    *,
    safe: bool = False,
    **settings: Unpack[Settings],
) -> Evaluation:
    """Run a team on each task and score its answer. A failed call never counts as a wrong answer.

    Args:
        designer: A designer, a topology, one agent, or any compiled graph over messages, such as today's app.
        agents: The designer's or topology's agents. An agent or a graph needs none.
        tasks: Labelled examples that it was not trained on.
        safe: Says of a graph that it has no side effects. It is not run otherwise.
        **settings: As for `train`, but with no budget by default. See `Settings`.
    """
    return run_blocking(partial(evaluate_on, designer, agents, tasks, safe, settings))


async def aevaluate(
    designer: Subject,
    agents: Iterable[Agent],
    tasks: Iterable[Task],
    *,
    safe: bool = False,
    **settings: Unpack[Settings],
) -> Evaluation:
    """`evaluate`, through the async API of the models and agents."""
    return await run_awaited(partial(evaluate_on, designer, agents, tasks, safe, settings))


def evaluate_on(
    subject: Subject, agents: Iterable[Agent], tasks: Iterable[Task], safe: bool, settings: Settings, host: Host
) -> Evaluation:
    if isinstance(subject, Runnable):
        subject = Agent(name=subject.get_name(), runnable=subject, safe=safe)
    if isinstance(subject, Agent):
        agents = [subject]
        subject = Topology.single(subject.name)
    setup = Setup(agents, tasks, settings)
    designer = Designer.of(subject, setup.cast.roles)
    designer.design(setup.tasks[0].messages)  # loads the encoder, which is no part of a query's time
    started, trials = time.perf_counter(), []
    for task in setup.tasks:
        host.check()
        trials.append(Trial(task, designer.design(task.messages)))
    designs = digest([trial.topology for trial in trials])
    with setup.engine(host, designer.reader or setup.marker.reader, designer=designs) as engine:
        done = itertools.count(1)
        engine.on_rollout = lambda: setup.report("evaluating", engine.caller.paid, next(done) / len(trials))
        outcomes = engine.run(trials)
        engine.check()
        scored = [outcome for outcome in outcomes if outcome]
        if not scored:
            raise BudgetError(f"A budget of {setup.budget:,} tokens does not cover one query.")
        if not any(outcome.answer for outcome in scored):
            raise RunStopped("Every answer was empty. A reasoning model may need a higher token limit.")
        failed = sum(trial.key in engine.errors for trial in trials)
        return Evaluation(
            accuracy=fmean(outcome.score for outcome in scored),
            tokens=fmean(outcome.tokens for outcome in scored),
            calls=fmean(outcome.calls for outcome in scored),
            latency=fmean(outcome.latency for outcome in scored),
            seconds=(time.perf_counter() - started) / len(scored),
            tasks=len(outcomes),
            failed=failed,
            unaffordable=len(outcomes) - len(scored) - failed,
            spent=engine.caller.journal.spent(),
            outcomes=tuple(outcomes),
        )
