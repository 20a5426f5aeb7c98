"""Scores a run's replies, each once. Whatever the scorer asks of a model is on the budget and in the journal."""

import asyncio
import math
from dataclasses import dataclass
from functools import partial

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from ..agent import Role
from ..digests import digest
from ..models import Model
from ..providers.settings import model_fingerprint
from ..runtime.calls import CallFailed, Reply, Request
from ..runtime.deadline import Deadline
from ..runtime.speakers import Speaker
from ..task import Task
from .admission import GateWatch
from .budget import OutOfBudget
from .journal import Charge
from .metered import MeteredCaller, Paid, Tab, current_tab
from .recordings import FAILED, SCORER, Exchanges, Recording
from .scoring import Marker, ScorerFailed, current_consultant


@dataclass(frozen=True)
class Mark:
    """A reply's score, which is 0 if there is a `failure`, and the calls that it took."""

    score: float = 0.0
    failure: ScorerFailed | OutOfBudget | None = None
    charges: tuple[Charge, ...] = ()

    @property
    def stands(self) -> bool:
        """Whether it would be the same on a later try."""
        return self.failure is None or (isinstance(self.failure, ScorerFailed) and self.failure.fault.is_lasting)


def consultation_hash(instructions: str, text: str, model: Model | None) -> str:
    return digest(instructions, text, model and model_fingerprint(model))


class Marking:
    def __init__(self, marker: Marker, caller: MeteredCaller, judge: Model) -> None:
        self._marker = marker
        self._caller = caller
        self._judge = judge
        self._marks: dict[str, Mark] = {}
        self._unsaved: list[Recording] = []

    async def mark(self, reply: str, task: Task) -> Mark:
        key = digest("mark", task.key, reply)
        if key in self._marks:
            return self._marks[key]
        return await asyncio.shield(self._caller.once(key, lambda: self._mark(key, reply, task)))

    def save(self) -> None:
        """Journal how the scorer has marked since the last time."""
        recordings, self._unsaved = self._unsaved, []
        for journal in self._caller.journals if recordings else ():
            journal.keep_recordings(recordings)

    async def _mark(self, key: str, reply: str, task: Task) -> Mark:
        if kept := self._caller.journal.reply(key):
            mark = _paid_mark(Paid(key, SCORER, kept.usage, kept))
        elif lent := await self._caller.borrowed(key, key, SCORER):
            mark = _paid_mark(lent)
        else:
            mark = await self._score(key, reply, task)
        if mark.stands:
            self._marks[key] = mark
        return mark

    async def _score(self, key: str, reply: str, task: Task) -> Mark:
        tab = Tab(task)
        watch = GateWatch(Deadline(math.inf, self._caller.traffic), self._caller.gate, SCORER, on_shared_threads=False)
        current_tab.set(tab)
        current_consultant.set(partial(self._consult, watch.exchanges))
        score, failure = await self._run_scorer(reply, task, watch)
        charges = list(tab.charges.values())
        if watch.usage.calls:
            if failure:
                self._caller.keep_cost(SCORER, watch.usage)
            else:
                marked = Reply(AIMessage(repr(score)), watch.usage, seconds=0)
                self._caller.keep(Paid(key, SCORER, watch.usage, marked), key)
            charges.append(_charge(key, watch.usage.input_tokens, watch.usage.output_tokens))
        self._caller.keep_cost(SCORER, watch.lost)
        mark = Mark(score, failure, tuple(charges))
        if mark.stands and not self._marker.is_bundled:
            result = FAILED if failure else repr(score)
            replies = watch.exchanges.replies
            self._unsaved.append(Recording(who=SCORER, task=task.key, given=reply, exchanges=replies, result=result))
        return mark

    async def _run_scorer(
        self, reply: str, task: Task, watch: GateWatch
    ) -> tuple[float, ScorerFailed | OutOfBudget | None]:
        try:
            score = await self._marker.mark(reply, task, watch)
        except OutOfBudget as refusal:
            return 0.0, refusal
        except CallFailed as failure:  # in `consult`
            return 0.0, ScorerFailed(failure.cause, failure.fault)
        except ScorerFailed as failure:
            if watch.refused:
                return 0.0, OutOfBudget()
            self._caller.health.call_failed("the scorer", failure.cause, failure.fault, is_model=False)
            return 0.0, failure
        finally:
            watch.close(abandoned=False)
        return (0.0, OutOfBudget()) if watch.refused else (score, None)

    async def _consult(self, exchanges: Exchanges, instructions: str, text: str, model: Model | None) -> str:
        question = consultation_hash(instructions, text, model)
        speaker = Speaker(
            Role(name=SCORER), model or self._judge, instructions, model_fingerprint(model) if model else ""
        )
        request = Request(speaker, [SystemMessage(instructions), HumanMessage(text)])
        exchanges.replies.setdefault(question, [])
        message = (await self._caller.acall(request, {}, scoring=True)).message
        exchanges.add(question, message)
        return str(message.text)


def _paid_mark(paid: Paid) -> Mark:
    if not isinstance(paid.result, Reply):
        return Mark(failure=OutOfBudget())
    charge = _charge(paid.key, paid.usage.input_tokens, paid.usage.output_tokens)
    return Mark(float(paid.result.message.text), charges=(charge,))


def _charge(key: str, input_tokens: int, output_tokens: int) -> Charge:
    return Charge(key=key, speaker=None, heard=None, input_tokens=input_tokens, output_tokens=output_tokens)
