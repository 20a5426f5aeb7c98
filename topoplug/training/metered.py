"""The one door to the models in training and evaluation: each distinct call is admitted, paid and journalled once."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig

from ..digests import digest, seed_of
from ..models import adjusted, setting
from ..runtime.calls import Caller, CallFailed, Limits, Reply, Request
from ..runtime.effects import Effect, Plan, aperform
from ..task import Task
from ..usage import Usage
from .budget import Gate, OutOfBudget
from .health import Health
from .journal import Charge, Journal


@dataclass
class Tab:
    """The calls of one rollout, by node. The judge's is under None; the scorer's are in `scoring`."""

    task: Task
    sample: int
    replies: dict[int | None, Reply] = field(default_factory=dict)
    charges: dict[int | None, Charge] = field(default_factory=dict)
    scoring: list[Charge] = field(default_factory=list)
    calls: list["asyncio.Future[Any]"] = field(default_factory=list)


current_tab: ContextVar[Tab] = ContextVar("topoplug_tab")


@dataclass(frozen=True)
class _Paid:
    """A reply, or the reason for having none. `key` is where the journal holds the cost."""

    key: str
    usage: Usage
    result: Reply | Exception


class MeteredCaller(Caller):
    strict = True

    def __init__(self, limits: Limits, journal: Journal, budget: float, seed: int, *, threaded: bool) -> None:
        super().__init__(limits)
        self.health = Health()
        self.journal, self._seed, self._threaded = journal, seed, threaded
        self.budget, self.paid = budget, journal.spent().tokens
        self._gate = Gate(budget, self.paid, limits.concurrency)
        self._flying: dict[str, asyncio.Task[_Paid]] = {}

    def call(self, request: Request, config: RunnableConfig) -> Plan[Reply]:
        return (yield Effect(NotImplemented, lambda: self.acall(request, config)))

    async def acall(self, request: Request, config: RunnableConfig, *, scoring: bool = False) -> Reply:
        tab, speaker = current_tab.get(), request.speaker
        draw = None if scoring or setting(speaker.runnable, "temperature") == 0 else (tab.sample, request.replica)
        given = None if speaker.prompt is not None else (tab.task.context, request.state)
        key = digest(speaker.key, [(message.type, message.content) for message in request.messages], given, draw)

        def enter(paid: _Paid) -> None:
            charge = Charge(
                key=paid.key,
                speaker=None if request.node is None else speaker.role.name,
                heard=None if scoring or not isinstance(paid.result, Reply) else request.heard,
                input_tokens=paid.usage.input_tokens,
                output_tokens=paid.usage.output_tokens,
            )
            if scoring:
                tab.scoring.append(charge)
            else:
                tab.charges[request.node] = charge

        def landed(flight: asyncio.Task[_Paid]) -> None:
            if not flight.cancelled() and not flight.exception():
                enter(flight.result())

        if key not in self._flying and (reply := self.journal.reply(key)):
            paid = _Paid(key, reply.usage, reply)
            enter(paid)
        else:
            if key not in self._flying:
                self._flying[key] = asyncio.create_task(self._pay(key, request, config))
                self._flying[key].add_done_callback(lambda _: self._flying.pop(key))
            flight = self._flying[key]
            # A sibling's failure cancels this node, but the call goes on: it is paid for, and others may need it.
            flight.add_done_callback(landed)
            tab.calls.append(flight)
            paid = await asyncio.shield(flight)
        if isinstance(paid.result, Exception):
            raise paid.result
        if not scoring:
            tab.replies[request.node] = paid.result
        return paid.result

    async def cancel(self) -> None:
        flights = list(self._flying.values())
        for flight in flights:
            flight.cancel()
        await asyncio.gather(*flights, return_exceptions=True)

    async def _pay(self, key: str, request: Request, config: RunnableConfig) -> _Paid:
        try:
            ticket = await self._gate.admit(request)
        except OutOfBudget as refusal:
            return _Paid(key, Usage(), refusal)
        runnable, name, usage = request.speaker.runnable, request.speaker.role.name, Usage()
        settings: dict[str, Any] = dict(ticket.limit)
        if (seed := setting(runnable, "seed")) is not None:
            settings["seed"] = seed_of(seed, self._seed, key)  # one fixed seed would make every sample the same
        if setting(runnable, "cache") or get_llm_cache():
            settings["cache"] = False  # so would LangChain's cache
        result: Reply | Exception
        try:
            flight = self.journal.take_off()
            try:
                plan = self.send(request, adjusted(runnable, **settings), config)
                result = await aperform(plan, threaded=self._threaded)
                usage = result.usage
                if ticket.limit and usage.output_tokens >= min(ticket.limit.values()):
                    result = OutOfBudget()
            except CallFailed as failure:
                result, usage = failure, failure.usage
            if isinstance(result, Reply):
                text = result.message.text.encode(errors="replace").decode()
                result = replace(result, message=AIMessage(text))
                self.journal.land(flight, key, name, text, result.seconds, usage)
            else:
                key = uuid4().hex
                self.journal.land(flight, key, name, None, 0.0, usage)
        finally:
            self._gate.settle(ticket, usage)
            self.paid += usage.tokens
        if isinstance(result, CallFailed):
            task, retried = current_tab.get().task.key, request.speaker.prompt is not None
            self.health.failed(repr(name), task, result.cause, retried=retried)
        elif isinstance(result, Reply) and result.message.text.strip():
            self.health.succeeded(repr(name))
        return _Paid(key, usage, result)
