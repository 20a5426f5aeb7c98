"""Runs the user's scorer, and lets it consult a model on the run's budget."""

import asyncio
import inspect
import os
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from functools import partial
from numbers import Real
from typing import Any

from .. import scorers
from ..digests import digest
from ..errors import InputError, RunStopped, TeamError, brief
from ..models import Model, chat_model
from ..providers.faults import Fault, diagnose
from ..registry import registry
from ..runtime.calls import CallFailed
from ..runtime.threads import in_thread
from ..runtime.watch import Watch
from ..sandbox import NoSandbox
from ..task import Task
from .budget import OutOfBudget

SCORER_THREADS = min(32, (os.cpu_count() or 1) + 4)  # as in Python's own pools
ScoreFunction = Callable[[str, Task], float | Awaitable[float]]
Consultant = Callable[[str, str, Model | None], Awaitable[str]]
current_consultant: ContextVar[Consultant] = ContextVar("topoplug_consultant")


async def consult(instructions: str, text: str, *, model: str | Model | None = None) -> str:
    """Ask a model from inside an async scorer. The call is journalled and counts against the budget.

    `instructions` is the system message and `text` the user's. `model` is the team's unless another is given.
    """
    consultant = current_consultant.get(None)
    if consultant is None:
        raise InputError("consult() works only in a scorer that train, evaluate or compare is running.")
    return await consultant(instructions, text, None if model is None else chat_model(model))


class ScorerFailed(TeamError):
    def __init__(self, cause: BaseException, fault: Fault) -> None:
        super().__init__(f"the scorer failed: {brief(cause)}")
        self.cause = cause
        self.fault = fault


class Marker:
    """A scorer, checked against its tasks."""

    def __init__(self, scorer: str | ScoreFunction, tasks: Sequence[Task]) -> None:
        self._score: Any = registry().load("scorer", scorer) if isinstance(scorer, str) else scorer
        if not callable(self._score):
            raise InputError(f"A scorer is a name or a function (reply, task) -> score, not {type(scorer).__name__}.")
        inner = self._score.func if isinstance(self._score, partial) else self._score
        self.name: str = getattr(inner, "name", None) or getattr(inner, "__qualname__", type(inner).__qualname__)
        self.reader: str | None = getattr(self._score, "reader", None)
        self.is_bundled = self._score is getattr(scorers, self.name, None)  # then its name says what it does
        self._threads = asyncio.Semaphore(SCORER_THREADS)
        check = getattr(self._score, "check", lambda task: None)
        for number, task in enumerate(tasks, start=1):
            try:
                check(task)
            except NoSandbox:  # no fault of this task
                raise
            except InputError as error:
                raise InputError(f"Task {number}: {error}") from error

    def workings(self) -> str | None:
        """A hash of a plain function's code and bound arguments, which tell apart scorers of one name."""
        bound = self._score if isinstance(self._score, partial) else partial(self._score)
        if (code := getattr(bound.func, "__code__", None)) is None:
            return None
        return digest(code.co_code, code.co_consts, code.co_names, bound.func.__defaults__, bound.args, bound.keywords)

    async def mark(self, reply: str, task: Task, watch: Watch) -> float:
        """`watch` sees the scorer's own LangChain calls."""
        try:
            with watch.around():
                ascore = getattr(self._score, "ascore", None)  # waits without holding a thread
                score = await (ascore(reply, task) if ascore else self._in_thread(reply, task))
                score = await score if inspect.isawaitable(score) else score
        except (OutOfBudget, CallFailed, RunStopped, sqlite3.Error):  # the engine's own, through `consult`
            raise
        except Exception as error:
            raise ScorerFailed(error, diagnose(error, from_model=error in watch.errors)) from error
        score = score.item() if hasattr(score, "item") else score
        if not isinstance(score, Real) or not 0 <= float(score) <= 1:
            raise InputError(f"The scorer {self.name!r} returned {score!r}; a score is a number from 0 to 1.")
        return float(score)

    async def _in_thread(self, reply: str, task: Task) -> Any:
        """Not in one of the loop's own threads: a scorer may wait there for the budget, and models may need them."""
        async with self._threads:
            return await asyncio.wrap_future(in_thread(lambda: self._score(reply, task)))
