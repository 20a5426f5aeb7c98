"""The one door to the models in training and evaluation: each distinct call is admitted, paid and journalled once."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from langchain_core.globals import get_llm_cache
from langchain_core.messages import AIMessage, messages_to_dict
from langchain_core.runnables import RunnableConfig

from ..digests import digest, seed_of
from ..models import Model
from ..runtime.calls import Caller, CallFailed, Limits, Reply, Request
from ..runtime.effects import Effect, Plan, aperform, result_of
from ..runtime.voting import Reader
from ..task import Task
from ..text import mended
from ..usage import Usage
from ..wrappers import adjusted, has_setting, inside, setting
from .admission import BudgetedCall
from .budget import Gate, Need, OutOfBudget
from .health import Health
from .journal import Charge, Journal
from .loops import LoopCheck
from .odds import ASKING, odds_of
from .recordings import Recording, text_hash
from .slots import Slots

T = TypeVar("T")


@dataclass
class Tab:
    """The calls of one rollout, by node. The judge's is under None. A call that failed has a reply with no text."""

    task: Task
    sample: int = 0
    reader: Reader | None = None  # set if the answer's odds are wanted
    odds: dict[str, float] = field(default_factory=dict)
    replies: dict[int | None, Reply] = field(default_factory=dict)
    charges: dict[int | None, Charge] = field(default_factory=dict)
    calls: list["asyncio.Future[Paid]"] = field(default_factory=list)


current_tab: ContextVar[Tab] = ContextVar("topoplug_tab")


@dataclass(frozen=True)
class Paid:
    """A reply, or the reason for having none. Calls with one `key` are one item on the bill."""

    key: str
    speaker: str
    usage: Usage
    result: Reply | CallFailed | OutOfBudget

    @property
    def reply(self) -> Reply | None:
        """What a team goes on with. None if the rollout cannot go on."""
        if isinstance(self.result, CallFailed):
            return self.result.empty if self.result.fault.is_lasting else None
        return self.result if isinstance(self.result, Reply) else None


class MeteredCaller(Caller):
    rehearsing = True

    def __init__(
        self, limits: Limits, journal: Journal, budget: float, seed: int, *, threaded: bool, shared: Journal | None
    ) -> None:
        """A reply in `shared`, which several runs fill, stands in for a call. This run is charged all the same."""
        super().__init__(limits)
        longest = journal.longest_replies()
        self.health = Health(working=map(repr, longest))
        self.journal = journal
        self.budget = budget
        self.gate = Gate(budget, limits.concurrency, journal.spent().tokens, longest)
        self._seed = seed
        self._threaded = threaded
        self._shared = shared
        self._slots = Slots(limits.concurrency, self.gate)
        self._flying: dict[str, asyncio.Task[Any]] = {}
        self._failed: dict[str, Paid] = {}  # not journalled, so that a resumed run tries them again
        self._refusing_limits: set[str] = set()
        self._most_calls: Counter[str] = Counter()  # of each speaker, for one reply

    @property
    def paid(self) -> int:
        """The tokens spent so far."""
        return self.gate.paid

    @property
    def journals(self) -> list[Journal]:
        return [self.journal, self._shared] if self._shared else [self.journal]

    def call(self, request: Request, config: RunnableConfig) -> Plan[Reply]:
        return (yield Effect(NotImplemented, lambda: self.acall(request, config)))

    async def acall(self, request: Request, config: RunnableConfig, *, scoring: bool = False) -> Reply:
        tab, speaker = current_tab.get(), request.speaker
        draw = None if scoring or setting(speaker.model, "temperature") == 0 else (tab.sample, request.replica)
        given = None if speaker.prompt is not None else tab.task.key  # a runnable reads its context and state too
        key = digest(
            speaker.key,
            [(message.type, message.content) for message in request.messages],
            given,
            draw,
            self._wants_odds(request),
        )

        def enter(done: "asyncio.Future[Paid]") -> None:
            if not done.cancelled() and not done.exception():
                paid = done.result()
                tab.charges[len(tab.charges) if scoring else request.node] = Charge(
                    key=paid.key,
                    speaker=None if request.node is None else speaker.role.name,
                    heard=None if scoring or paid.reply is None else request.heard,
                    input_tokens=paid.usage.input_tokens,
                    output_tokens=paid.usage.output_tokens,
                )

        flight: asyncio.Future[Paid]
        if known := self._known(key, speaker.role.name):
            flight = asyncio.get_running_loop().create_future()
            flight.set_result(known)
            enter(flight)
        else:
            flight = self.once(key, lambda: self._pay(key, request, config))
            flight.add_done_callback(enter)
        tab.calls.append(flight)
        # A sibling's outage cancels this node, but the call goes on: it is paid for, and others may need it.
        paid = await asyncio.shield(flight)
        if paid.reply:
            tab.replies[request.node] = paid.reply
            tab.odds |= paid.reply.odds
        if isinstance(paid.result, Exception):
            raise paid.result.with_traceback(None)
        return paid.result

    def once(self, key: str, work: Callable[[], Coroutine[Any, Any, T]]) -> "asyncio.Task[T]":
        """Start `work`, unless work with this key is going on already."""
        if key not in self._flying:
            self._flying[key] = asyncio.create_task(work())
            self._flying[key].add_done_callback(lambda _: self._flying.pop(key))
        return self._flying[key]

    async def cancel(self) -> None:
        flights = list(self._flying.values())
        for flight in flights:
            flight.cancel()
        await asyncio.gather(*flights, return_exceptions=True)

    async def borrowed(self, key: str, common: str, name: str) -> Paid | None:
        """Another run's reply under the key `common`, if there is one, charged to this run."""
        lent = self._shared.reply(common) if self._shared else None
        if lent is None:
            return None
        ticket, usage = self.gate.ask(Need(name, prompt=0, exact=lent.usage.tokens)), Usage()
        try:
            await aperform(result_of(ticket.limit))
            usage = lent.usage
        except OutOfBudget as refusal:
            return Paid(key, name, usage, refusal)
        finally:
            self.gate.settle(ticket, usage)
        self.journal.keep_reply(key, name, lent)
        return Paid(key, name, usage, lent)

    def keep(self, paid: Paid, common: str, flight: int | None = None, recording: Recording | None = None) -> None:
        """Journal what a call gave, or at least what it cost."""
        if not isinstance(paid.result, Reply):
            self.keep_cost(paid.speaker, paid.usage, flight)
            return
        if self._shared:
            self._shared.keep_reply(common, paid.speaker, paid.result, None, recording)
        self.journal.keep_reply(paid.key, paid.speaker, paid.result, flight, recording)

    def keep_cost(self, name: str, usage: Usage, flight: int | None = None) -> None:
        if self._shared and usage.tokens:
            self._shared.keep_cost(name, usage)
        if flight or usage.tokens:
            self.journal.keep_cost(name, usage, flight)

    def _known(self, key: str, name: str) -> Paid | None:
        reply = None if key in self._flying else self.journal.reply(key)
        return Paid(key, name, reply.usage, reply) if reply else self._failed.get(key)

    @staticmethod
    def _wants_odds(request: Request) -> bool:
        return request.final and bool(current_tab.get().reader) and has_setting(request.speaker.model, "top_logprobs")

    async def _pay(self, key: str, request: Request, config: RunnableConfig) -> Paid:
        speaker = request.speaker
        name, is_model = speaker.role.name, bool(inside(speaker.model))
        common = digest(key, None if setting(speaker.model, "temperature") == 0 else self._seed)
        paid = await self.borrowed(key, common, name)
        if paid is None:
            async with self._slots.taken(None if is_model else name):
                odds = self._wants_odds(request)
                paid = await self._ask(key, common, request, config, odds)
                if odds and isinstance(paid.result, CallFailed) and not paid.result.fault.is_transient:
                    paid = await self._ask(key, common, request, config, odds=False)  # some providers refuse them
                if not is_model:
                    self._slots.note(name, paid.usage.tokens)
        if isinstance(paid.result, Reply):
            self.health.call_succeeded(repr(name))
            self._most_calls[name] = max(self._most_calls[name], paid.usage.calls)
        elif isinstance(paid.result, CallFailed):
            self.health.call_failed(repr(name), paid.result.cause, paid.result.fault, is_model=is_model)
            if paid.result.fault.is_lasting:
                self._failed[key] = paid
        return paid

    async def _ask(self, key: str, common: str, request: Request, config: RunnableConfig, odds: bool) -> Paid:
        name, tab = request.speaker.role.name, current_tab.get()
        model = self._for_this_call(request.speaker.model, key, odds)
        may_cut = name not in self._refusing_limits
        loops = LoopCheck(self.budget, lambda: self._most_calls[name])
        call = BudgetedCall(
            self, request, model, config, self.gate, loops=loops, may_cut=may_cut, threaded=self._threaded
        )
        flight = self.journal.take_off()
        try:
            reply = await aperform(call.run(), threaded=self._threaded)
        except CallFailed as failure:
            refusal = failure.cause if isinstance(failure.cause, OutOfBudget) else None
            paid = Paid(f"{key} failed", name, failure.empty.usage, refusal or failure)
            self.keep(paid, common, flight)
            return paid
        except asyncio.CancelledError:
            self.keep_cost(name, sum((watch.usage for watch in call.watches), Usage()))
            raise
        finally:
            self.keep_cost(name, call.wasted)
        if call.limit_refused:
            self._refusing_limits.add(name)
        text = mended(reply.message.text)
        reply = replace(reply, message=AIMessage(text), odds=odds_of(reply.message, tab.reader) if odds else {})
        recording = None
        if exchanges := call.exchanges:
            recording = Recording(
                who=request.speaker.key,
                task=tab.task.key,
                given=messages_to_dict(request.messages),
                exchanges=exchanges.replies,
                result=text_hash(text),
            )
        paid = Paid(key, name, reply.usage, reply)
        self.keep(paid, common, flight, recording)
        return paid

    def _for_this_call(self, model: Model, key: str, odds: bool) -> Model:
        settings: dict[str, Any] = dict(ASKING) if odds else {}
        if (seed := setting(model, "seed")) is not None:
            settings["seed"] = seed_of(seed, self._seed, key)  # one fixed seed would make every sample the same
        if setting(model, "cache") or get_llm_cache():
            settings["cache"] = False  # so would LangChain's cache
        return adjusted(model, **settings) if settings else model
