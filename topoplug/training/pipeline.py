"""Training: tasks go through a method's plugins, and a designer comes out."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from ..agent import Agent
from ..designer import Designer, load
from ..errors import InputError, PluginError, RunStopped
from ..policy import Policy
from ..records import Design, Result
from ..repeats import fingerprints
from ..runtime.changes import traits_of
from ..task import Task
from ..topology import Topology
from .folder import agree, begun_with
from .host import Host, run_awaited, run_blocking
from .journal import Journal
from .recipe import DEFAULT_METHOD, MethodOptions, Recipe
from .run import Run
from .setup import Settings, Setup

TASKS_SURVEYED = 200


def train(
    agents: Iterable[Agent],
    tasks: Iterable[Task],
    *,
    method: str = DEFAULT_METHOD,
    options: MethodOptions | None = None,
    **settings: Unpack[Settings],
) -> Designer:
    """Learn who should work on each question and who should hear whom.

    Args:
        agents: The pool to choose from. They are not changed.
        tasks: Labelled examples.
        method: Plugin names joined by "+", at most one of each kind.
        options: Each plugin's options, under its name.
        **settings: `model`, `scorer`, `budget` (250,000 tokens by default), `seed`, `out`, `resume`, `limits` and
            `progress`. See `Settings`.

    Returns:
        The designer. Its `result` says what was spent and why the run stopped.
    """
    return run_blocking(partial(train_on, agents, tasks, method, options, settings))


async def atrain(
    agents: Iterable[Agent],
    tasks: Iterable[Task],
    *,
    method: str = DEFAULT_METHOD,
    options: MethodOptions | None = None,
    **settings: Unpack[Settings],
) -> Designer:
    """`train`, through the async API of the models and agents. The event loop stays free."""
    return await run_awaited(partial(train_on, agents, tasks, method, options, settings))


def train_on(
    agents: Iterable[Agent],
    tasks: Iterable[Task],
    method: str,
    options: MethodOptions | None,
    settings: Settings,
    host: Host,
    shared: Journal | None = None,
) -> Designer:
    recipe = Recipe.parse(method, options)
    setup = Setup.for_training(agents, tasks, settings, shared)
    if setup.out and settings.get("resume"):
        recipe = recipe.as_begun(begun_with(setup.out).get("options", {}))
    plugins, started, doing = recipe.build(), time.perf_counter(), recipe.name

    with setup.engine(host, setup.marker.reader, method=recipe.name, options=recipe.settings()) as engine:
        if finished := _finished(setup.out, recipe):
            return finished

        def report(now: str | None = None) -> None:
            nonlocal doing
            doing = now or doing
            host.check()
            setup.report_spending(doing, engine.caller.paid)

        engine.on_rollout = report
        run = Run(engine, setup.cast.roles, setup.tasks, setup.marker.reader, setup.seed, report)
        stages: dict[str, int] = {}

        def stage(kind: str, work: Any, *arguments: Any) -> Any:
            before, name = engine.ledger.spent, recipe.name_of(kind)
            report(name)
            try:
                made = work(run, *arguments)
            except InputError:
                engine.check()  # failures, if there were many, are the real cause
                raise
            engine.check()
            run.check_signal()
            stages[name] = engine.ledger.spent - before
            if not (made if kind == "selector" else isinstance(made, Policy)):
                raise PluginError(f"The {kind} {name!r} returned {'no tasks' if kind == 'selector' else 'no policy'}.")
            return made

        policy: Any = plugins.initializer and stage("initializer", plugins.initializer.initialize)
        if plugins.selector:
            run.tasks = list(stage("selector", plugins.selector.select, plugins.evolver, policy))
        if plugins.evolver:
            policy = stage("evolver", plugins.evolver.evolve, policy)
        if plugins.distiller:
            policy = stage("distiller", plugins.distiller.distill, policy)

        designer = Designer(policy, recipe.name, run.roles, run.reader)
        if designer.encoder:
            designer = replace(designer, landmarks=run.landmarks(designer.encoder))
        if engine.outcomes or not designer.topology:  # a fixed topology that tried nothing has seen nothing
            designer = replace(designer, seen=fingerprints(setup.tasks))
        designs = survey(designer, setup.tasks)
        judged = any(design.topology.decision.rule == "judge" for design in designs)
        designer = replace(designer, traits=traits_of(setup.cast, with_judge=judged))
        result = Result(
            method=recipe.name,
            options=recipe.settings(),
            seed=setup.seed,
            budget=setup.budget or 0,
            spent=engine.caller.journal.spent(),
            stages=stages,
            stopped="budget" if engine.refused else "finished",
            reused_tokens=engine.ledger.reused,
            rollouts=len(engine.outcomes),
            failed_rollouts=len(engine.failed) + len(engine.voided),
            voided_rollouts=len(engine.voided),
            lost_calls=engine.caller.journal.lost_calls(),
            designs=designs,
            seconds=time.perf_counter() - started,
            diagnostics=run.diagnostics,
        )
        designer = replace(designer, result=result)
        if setup.out:
            try:
                designer.save_run(setup.out)
            except OSError as error:
                raise RunStopped(f"The designer cannot be saved: {error}. Fix that, then resume the run.") from error
        return designer


def _finished(folder: Path | None, recipe: Recipe) -> Designer | None:
    """The designer that this run saved. If it is damaged, or another was saved over it, the journal makes it again."""
    with suppress(InputError):
        if folder and (designer := load(folder)).result and agree(designer.result.options, recipe.settings()):
            return designer
    return None


def survey(designer: Designer, tasks: Sequence[Task]) -> tuple[Design, ...]:
    """The topologies that the designer gives to an even sample of the tasks."""
    return tally([(task, designer.design(task.messages)) for task in tasks[:: -(-len(tasks) // TASKS_SURVEYED)]])


def tally(sample: Sequence[tuple[Task, Topology]]) -> tuple[Design, ...]:
    """Each topology with the tasks that got it, commonest first."""
    given: defaultdict[Topology, list[Task]] = defaultdict(list)
    for task, topology in sample:
        given[topology].append(task)
    return tuple(
        Design(
            topology=topology,
            share=len(group) / len(sample),
            domains=dict(Counter(task.domain for task in group if task.domain).most_common()),
            example=group[0].question[:200],
        )
        for topology, group in sorted(given.items(), key=lambda item: -len(item[1]))
    )
