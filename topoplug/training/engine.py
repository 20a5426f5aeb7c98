"""The rollout engine: runs (task, topology) pairs through their compiled graphs, and scores them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from ..errors import RunStopped
from ..records import Outcome
from ..runtime.calls import CallFailed, Reply
from ..runtime.compiler import compiler, load_reader
from ..runtime.nodes import NoAnswer
from ..runtime.speakers import Cast
from ..task import Task
from ..topology import Topology
from .budget import OutOfBudget
from .host import Host
from .journal import Rollout
from .ledger import Ledger, Trial
from .marking import Mark, Marking
from .metered import MeteredCaller, Tab, current_tab
from .scoring import Marker, ScorerFailed

OUT_OF_BUDGET = "the budget ran out"
LARGEST_WAVE = 1024


class MostFailed(RunStopped):
    """The provider is not down, and yet the rollouts show nothing: all failed, or outages voided most."""


@dataclass
class _Work:
    """A rollout's calls and marks."""

    tab: Tab
    marks: list[Mark] = field(default_factory=list)


class Engine:
    """Runs trials in waves. Each wave is the longest run of them, in the order given, that the budget can spare.

    Attributes:
        outcomes: By trial. A team that failed in a way that the question would meet again has one, with a score of 0.
        voided: The task and the error of each trial that an outage voided.
    """

    def __init__(
        self, host: Host, cast: Cast, marker: Marker, caller: MeteredCaller, ledger: Ledger, reader: str | None
    ) -> None:
        self.caller, self.ledger, self.limit = caller, ledger, caller.budget
        self.outcomes: dict[str, Outcome] = {}
        self.voided: dict[str, tuple[Task, str]] = {}
        self.refused = False
        self.on_rollout: Callable[[], None] = lambda: None
        self._host, self._cast, self._journal = host, cast, caller.journal
        self._marking = Marking(marker, caller, cast.judge.runnable)
        self.reader = load_reader(reader)
        self._compiled = compiler(cast, caller, self.reader, checkpointer=False)

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.error]

    def run(self, trials: Sequence[Trial], crumbs: float = 0) -> list[Outcome | None]:
        """An outcome for each trial, or None where it was void or could not be afforded.

        A further wave is not worth waiting for if only `crumbs` tokens are left for it.
        """
        distinct = {trial.key: trial for trial in trials}
        waiting = [trial for key, trial in distinct.items() if key not in self.outcomes and key not in self.voided]
        for topology in {trial.topology for trial in waiting}:
            self._cast.check(topology.pruned())
        asked = len(waiting)
        while wave := waiting[: self.ledger.affordable(waiting[:LARGEST_WAVE], self.limit, self.caller.budget)]:
            if len(waiting) < asked and self.limit - self.ledger.spent < crumbs:
                break
            waiting = waiting[len(wave) :]
            for trial, rollout in zip(wave, self._host.wait(partial(self._wave, wave)), strict=True):
                self.ledger.enter(trial, rollout)
                if rollout.outcome:
                    self.outcomes[trial.key] = rollout.outcome
                elif rollout.error == OUT_OF_BUDGET:
                    self.refused, waiting = True, []
                else:
                    self.voided[trial.key] = trial.task, rollout.error or ""
        self.refused = self.refused or bool(waiting)
        return [self.outcomes.get(trial.key) for trial in trials]

    def check(self) -> None:
        """Stop a run in which somebody never worked, or whose rollouts would mislead."""
        with self._forgetting_what_stops():
            self.caller.health.check()
        errors = [error for _, error in self.voided.values()] + [outcome.error for outcome in self.failed]
        total = len(self.voided) + len(self.outcomes)
        if len(self.voided) > len(self.outcomes) or 0 < len(errors) == total:
            self._journal.forget_failed_rollouts()
            self._forget_failed_marks()
            raise MostFailed(f"{len(errors)} of {total} rollouts failed. The first: {errors[0]}")

    @contextmanager
    def _forgetting_what_stops(self) -> Iterator[None]:
        """The cause of a stop may have begun in an earlier wave. Its rollouts are tried again on resuming."""
        try:
            yield
        except RunStopped:
            suspect = self.caller.health.suspect_tasks
            self._journal.forget(key for key, (task, _) in self.voided.items() if task.key in suspect)
            self._journal.forget(key for key, outcome in self.outcomes.items() if _is_suspect(outcome, suspect))
            self._forget_failed_marks()
            raise

    def _forget_failed_marks(self) -> None:
        for journal in self.caller.journals:
            journal.forget_failed_marks()

    async def _wave(self, wave: list[Trial]) -> list[Rollout]:
        """Failures are journalled with their whole wave, so those that stopped a run are tried again on resuming."""
        done = {trial.key: rollout for trial in wave if (rollout := self._journal.rollout(trial.key))}
        fresh = [trial for trial in wave if trial.key not in done]
        queue = enumerate(fresh)
        finished: dict[int, _Work] = {}
        reported = 0

        async def work() -> None:
            nonlocal reported
            for position, trial in queue:
                done[trial.key], finished[position] = await self._rollout(trial)
                while reported in finished:
                    self._report_health(finished.pop(reported))
                    reported += 1
                self.on_rollout()

        workers = [asyncio.create_task(work()) for _ in fresh[: 2 * self.caller.limits.concurrency]]
        try:
            with self._forgetting_what_stops():
                await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await self.caller.cancel()
            await asyncio.gather(*workers, return_exceptions=True)
        self._marking.save()
        self._journal.record((trial.key, trial.task, done[trial.key]) for trial in fresh)
        return [done[trial.key] for trial in wave]

    def _report_health(self, work: _Work) -> None:
        results = [(repr(call.result().speaker), call.result().result) for call in work.tab.calls]
        for who, result in [*results, *(("the scorer", mark.failure) for mark in work.marks)]:
            if isinstance(result, CallFailed | ScorerFailed):
                self.caller.health.task_failed(who, work.tab.task.key, result.cause, result.fault)
            elif isinstance(result, Reply | None):
                self.caller.health.task_succeeded(who)

    async def _rollout(self, trial: Trial) -> tuple[Rollout, _Work]:
        tab = Tab(trial.task, trial.sample, self.reader if trial.odds else None)
        work, outcome, error = _Work(tab), None, None
        current_tab.set(tab)
        try:
            outcome = await self._outcome(trial, work)
        except OutOfBudget:
            error = OUT_OF_BUDGET
        except (CallFailed, ScorerFailed) as outage:
            error = str(outage)
        await asyncio.gather(*tab.calls)
        ordered = [tab.charges[node] for node in (*range(len(trial.topology.nodes)), None) if node in tab.charges]
        scoring = [charge for mark in work.marks for charge in mark.charges]
        return Rollout(outcome=outcome, error=error, charges=(*ordered, *scoring)), work

    async def _outcome(self, trial: Trial, work: _Work) -> Outcome:
        task, topology, tab = trial.task, trial.topology, work.tab
        graph, given = self._compiled(topology.pruned()), {"messages": task.messages, "topoplug_shared": task.state}
        error = None
        try:
            answer = (await graph.ainvoke(given, context=task.context))["messages"][-1].text
        except NoAnswer as silence:
            answer, error = "", str(silence)
        called = {node: tab.replies[at] for at, node in enumerate(topology.live()) if at in tab.replies}
        replies = [called[node].message.text.strip() if node in called else None for node in range(len(topology.nodes))]
        mark = await self._mark(answer, work)
        scored = replies if trial.score_nodes else []
        return Outcome(
            task=task.key,
            topology=topology,
            sample=trial.sample,
            score=mark.score,
            answer=answer,
            error=str(mark.failure) if mark.failure else error,
            tokens=sum(reply.usage.tokens for reply in tab.replies.values()),
            calls=sum(reply.usage.calls for reply in tab.replies.values()),
            latency=_latency(topology, {node: reply.seconds for node, reply in called.items()})
            + (tab.replies[None].seconds if None in tab.replies else 0),
            odds=tab.odds,
            replies=tuple(replies),
            node_tokens=tuple(called[node].usage.tokens if node in called else 0 for node in range(len(replies))),
            node_scores=tuple([None if reply is None else (await self._mark(reply, work)).score for reply in scored]),
        )

    async def _mark(self, reply: str, work: _Work) -> Mark:
        """Raise if an outage or the budget kept the reply from being marked."""
        if not reply:
            return Mark()
        mark = await self._marking.mark(reply, work.tab.task)
        work.marks.append(mark)
        if mark.failure and not mark.stands:
            raise mark.failure
        return mark


def _is_suspect(outcome: Outcome, tasks: set[str]) -> bool:
    """Whether it is on one of these tasks, and may rest on a failure: the scorer's, an agent's or the judge's."""
    return outcome.task in tasks and (bool(outcome.error) or len(outcome.topology.nodes) > 1)


def _latency(topology: Topology, seconds: dict[int, float]) -> float:
    """LangGraph runs ready nodes together and waits for the slowest, so a graph takes the sum of its steps' slowest."""
    parents, order, total = topology.parents(), topology.order(), 0.0
    for stage in topology.stages():
        depth: dict[int, int] = {}
        for node in (node for node in order if node in stage):
            depth[node] = 1 + max((depth.get(parent, 0) for parent in parents[node]), default=0)
        total += sum(max(seconds.get(node, 0) for node in depth if depth[node] == step) for step in set(depth.values()))
    return total
