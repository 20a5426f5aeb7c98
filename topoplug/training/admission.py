"""Takes each model call to the gate: a chat model's before it is called, and any other from inside LangChain."""

import asyncio
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from threading import Lock
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig

from ..errors import TeamError
from ..models import Model
from ..providers.faults import Fault
from ..providers.replies import ran_out_of_room
from ..providers.settings import limit_in, with_limit
from ..runtime.calls import Call, Caller, Request
from ..runtime.deadline import Deadline, DeadlinePassed
from ..runtime.effects import Plan, result_of
from ..runtime.watch import Halt, ModelCall, Watch
from ..usage import Usage, guess_tokens
from .budget import Gate, Need, OutOfBudget, Ticket, WaitsFor
from .loops import LoopCheck
from .recordings import Exchanges

_enclosing: ContextVar[tuple[UUID, ...]] = ContextVar("topoplug_enclosing_calls", default=())


def _running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


def _lost(ticket: Ticket) -> Usage:
    """A call that was given up may be billed all the same, so it is charged as its input and as much again."""
    return Usage(ticket.need.prompt, ticket.need.prompt, calls=1, guessed=1)


class GateWatch(Watch):
    """Admits or refuses each model call inside a runnable or a scorer, and records what was asked and answered.

    Attributes:
        refused: The budget refused a call, so whatever the user's code went on to return is not its real reply.
        lost: What is charged for the calls that were still open when it closed.
    """

    def __init__(
        self, deadline: Deadline, gate: Gate, speaker: str, *, on_shared_threads: bool, loops: LoopCheck | None = None
    ) -> None:
        """`on_shared_threads` says that its blocking calls may hold the event loop's few threads."""
        super().__init__(deadline)
        self.refused = False
        self.lost = Usage()
        self.exchanges = Exchanges()
        self._gate = gate
        self._speaker = speaker
        self._loops = loops
        self._blocking_waits_for: WaitsFor = "threads" if on_shared_threads else "all"
        self._tickets: dict[UUID, Ticket] = {}
        self._streaming: set[UUID] = set()
        self._lock = Lock()

    @property
    def on_chat_model_start(self) -> Callable[..., Any]:
        """A function in a thread, and a coroutine function on an event loop, which must stay free while calls wait."""
        loop = _running_loop()

        def blocking(serialized: Any, prompts: Any, **event: Any) -> None:
            call = ModelCall.of(prompts, event)
            with self.deadline.paused():
                wait([self._ask(call, self._blocking_waits_for).limit])
            self.start(call)

        async def awaiting(serialized: Any, prompts: Any, **event: Any) -> None:
            # For a blocking call that is made on a loop, LangChain runs this on another, and the first stands still.
            call = ModelCall.of(prompts, event)
            ticket = self._ask(call, "all" if _running_loop() is loop else "nothing")
            try:
                with self.deadline.paused(), suppress(OutOfBudget):
                    await asyncio.wrap_future(ticket.limit)
            except asyncio.CancelledError:
                self._settle(call.id, Usage())
                raise
            self.start(call)

        return awaiting if loop else blocking

    on_llm_start = on_chat_model_start

    def on_llm_new_token(self, token: Any, **event: Any) -> None:
        super().on_llm_new_token(token)
        self._streaming.add(event["run_id"])

    def begin(self, call: ModelCall) -> None:
        ticket = self._tickets.get(call.id)
        if ticket is None:  # the try ended while the call waited
            raise Halt
        if ticket.limit.exception():
            self.refused = True
            self._settle(call.id, Usage())
            raise Halt
        _enclosing.set((*filter(self._tickets.__contains__, _enclosing.get()), call.id))
        self.exchanges.asked(call)

    def end(self, call: ModelCall, reply: AIMessage | None, usage: Usage) -> None:
        self._settle(call.id, usage)
        if reply:
            self.exchanges.answered(call, reply)

    def close(self, *, abandoned: bool) -> None:
        """Work that the user's code left running can call no more models, since nothing would journal them."""
        with self._lock:
            self.abandoned = True
            tickets, self._tickets = self._tickets, {}
        for ticket in reversed(tickets.values()):
            was_sent = ticket.limit.done() and not ticket.limit.exception()
            usage = _lost(ticket) if was_sent else Usage()
            self.lost += usage
            self._gate.settle(ticket, usage)

    def _ask(self, call: ModelCall, waits_for: WaitsFor) -> Ticket:
        if self._loops and self._loops.is_looping(call.messages, self.usage):
            raise Halt
        texts = [text for message in call.messages for text in _texts_of(message)]
        prompt = guess_tokens(*texts, str(call.parameters.get("tools") or ""))
        stated = limit_in({**call.parameters, "max_tokens": call.metadata.get("ls_max_tokens")})
        model = str(call.metadata.get("ls_model_name"))
        with self._lock:
            if self.abandoned:
                raise Halt
            # A call that is made by another, or by the reader of another's stream, would wait for it for ever.
            if any(other in self._streaming or other in _enclosing.get() for other in self._tickets):
                waits_for = "nothing"
            self._tickets[call.id] = self._gate.ask(
                Need(self._speaker, prompt, stated, model=model, waits_for=waits_for)
            )
            return self._tickets[call.id]

    def _settle(self, call: UUID, usage: Usage) -> None:
        with self._lock:
            ticket = self._tickets.pop(call, None)
        if ticket:
            self._gate.settle(ticket, usage)


def _texts_of(message: BaseMessage) -> list[str]:
    return [message.text, *(str(call["args"]) for call in getattr(message, "tool_calls", ()))]


class BudgetedCall(Call):
    """A call whose every try passes the gate. It never gives a reply that our limit cut, nor an error that it caused.

    Attributes:
        wasted: The cost of the tries that timed out or were cut, which is on the bill but no part of the reply's.
        limit_refused: The provider refused our reply limit, and took the same request without it.
    """

    def __init__(
        self,
        caller: Caller,
        request: Request,
        model: Model,
        config: RunnableConfig,
        gate: Gate,
        *,
        loops: LoopCheck,
        may_cut: bool,
        threaded: bool,
    ) -> None:
        super().__init__(caller, request, model, config)
        self.wasted = Usage()
        self.limit_refused = False
        self._gate = gate
        self._loops = loops
        self._threaded = threaded
        limits = request.speaker.reply_limits
        self._need = Need(
            speaker=request.speaker.role.name,
            prompt=guess_tokens(*(message.text for message in request.messages)),
            stated=limits.stated,
            possible=limits.possible,
            can_cut=may_cut and limits.can_cut,
        )

    @property
    def exchanges(self) -> Exchanges | None:
        """What a runnable asked of its models in its last try. A chat model has none."""
        last = self.watches[-1] if self.watches else None
        return last.exchanges if isinstance(last, GateWatch) else None

    def attempt(self) -> Plan[AIMessage]:
        return (yield from (self._ask_model() if self.chat_models else self._run_runnable()))

    def _run_runnable(self) -> Plan[AIMessage]:
        watch = GateWatch(
            self.new_deadline(), self._gate, self._need.speaker, on_shared_threads=not self._threaded, loops=self._loops
        )
        try:
            message = yield from self.invoke(self.model, watch)
        except Exception as error:
            if reason := self._loops.verdict(watch.usage, refused=watch.refused):
                raise TeamError(f"it loops: {reason}") from None
            if watch.refused:
                raise OutOfBudget from error
            raise
        finally:
            self.wasted += watch.lost
        if watch.refused:
            raise OutOfBudget
        return message

    def _ask_model(self) -> Plan[AIMessage]:
        without_limit = False
        while True:
            ticket = self._gate.ask(self._need)
            try:
                message = yield from self._send(ticket)
            except Exception as error:
                sent_limit = not isinstance(error, OutOfBudget) and ticket.limit.result()
                if not (sent_limit and self.fault(error) in (Fault.REJECTED, Fault.OVERFLOW)):
                    raise
                without_limit = True
                self._need = replace(self._need, can_cut=False)
                continue
            self.limit_refused = without_limit
            limit = ticket.limit.result()
            if not (limit and _was_cut(message, self.watches[-1].usage, limit)):
                return message
            self.wasted += self.watches.pop().usage
            self._need = replace(self._need, cut_at=limit)

    def _send(self, ticket: Ticket) -> Plan[AIMessage]:
        watch, lost = None, Usage()
        try:
            limit = yield from result_of(ticket.limit)
            watch = Watch(self.new_deadline())
            return (yield from self.invoke(with_limit(self.model, limit) if limit else self.model, watch))
        except DeadlinePassed:
            lost = _lost(ticket)
            raise
        finally:
            self.wasted += lost
            self._gate.settle(ticket, lost + (watch.usage if watch else Usage()))


def _was_cut(message: AIMessage, usage: Usage, limit: int) -> bool:
    """Providers count a cut reply a little short, or leave out its reasoning. The context can end one far sooner."""
    if usage.guessed:
        return ran_out_of_room(message)
    if usage.output_tokens >= limit:
        return True
    return ran_out_of_room(message) and (2 * usage.output_tokens >= limit or not usage.output_tokens)
