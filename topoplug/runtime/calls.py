"""One call to one speaker, with a deadline, retries and a count of its tokens."""

import asyncio
import random
import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from pydantic import Field

from ..errors import TeamError, TopoplugError, brief
from ..models import Model
from ..plugin import Options
from ..providers.faults import Fault, diagnose, retry_after, tries_made
from ..providers.replies import check_not_refused, check_whole
from ..replies import python_blocks, with_result, without_thoughts
from ..sandbox import Sandbox
from ..usage import Usage
from ..wrappers import Bound, adjusted, inside, rebuilt, setting
from .deadline import Deadline, DeadlinePassed, Traffic
from .effects import Effect, Plan, pause
from .speakers import Speaker
from .watch import Watch, WatchedLimiter

INNER_TAG = "topoplug:inner"
LONGEST_RETRY_AFTER = 120.0
PATIENCE = 30.0  # seconds of waiting for a server in trouble; a rate limit is waited out for longer
RATE_LIMIT_BACKOFF = 4  # times the usual, so that the default tries span a quota's minute
MOST_TIMEOUTS = 2


class Limits(Options):
    """How models are called."""

    concurrency: int = Field(default=64, ge=1, le=4096)
    """The most calls at once in training and evaluation."""
    attempts: int = Field(default=6, ge=1)
    """Tries of one call, the first included."""
    backoff: float = Field(default=0.5, ge=0)
    """Seconds before the second try, at most. The wait doubles with each try."""
    timeout: float = Field(default=300, gt=0)
    """Seconds that one try may take."""


@dataclass(frozen=True, slots=True)
class Request:
    """`node` has `heard` replies, and follows `replica` nodes with its speaker. A `final` reply is the answer."""

    speaker: Speaker
    messages: list[BaseMessage]
    state: Mapping[str, Any] = field(default_factory=dict)
    node: int | None = None
    heard: int = 0
    replica: int = 0
    final: bool = False

    @property
    def streams(self) -> bool:
        """Whether a model's tokens go to the user as they come. A reply whose code is run is not whole until then."""
        return self.final and self.speaker.prompt is not None and self.speaker.sandbox is None


@dataclass(frozen=True, slots=True)
class Reply:
    """`details` are the cached and reasoning counts within its `usage`."""

    message: AIMessage
    usage: Usage
    seconds: float
    odds: Mapping[str, float] = field(default_factory=dict)
    details: Mapping[str, int] = field(default_factory=dict)


class CallFailed(TeamError):
    """A call gave no answer. `empty` is a reply with no text, which says what the call cost all the same."""

    def __init__(self, name: str, cause: BaseException, fault: Fault, empty: Reply) -> None:
        super().__init__(f"{name!r} failed: {brief(cause)}")
        self.cause = cause
        self.fault = fault
        self.empty = empty


def _labels(speaker: Speaker, hidden: bool) -> RunnableConfig:
    """How a call appears in traces and in the message stream."""
    name = speaker.role.name
    labels: RunnableConfig = {"run_name": name, "metadata": {"topoplug_agent": name}}
    if speaker.prompt is None:
        # LangGraph copies tags into the stream's metadata for a model's messages only, not for a tool's or a node's.
        labels["tags"], labels["metadata"]["tags"] = [INNER_TAG], [INNER_TAG]
    elif hidden:
        labels["tags"] = [TAG_NOSTREAM]
        if not isinstance(speaker.runnable, BaseChatModel):
            del labels["run_name"]  # a chain that has its node's name is taken for the node, and its output streamed
    return labels


class Caller:
    """Makes the calls of a compiled topology. The rollout engine extends it with reuse and a budget."""

    rehearsing = False
    """In training and evaluation an outage fails the whole graph, and an interrupt or a handoff fails its agent."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self.traffic = Traffic()

    def call(self, request: Request, config: RunnableConfig) -> Plan[Reply]:
        model = request.speaker.model_for(config)
        if request.replica and (seed := setting(model, "seed")) is not None:
            model = adjusted(model, seed=seed + request.replica)  # or a repeated role would repeat itself
        return (yield from Call(self, request, model, config).run())


class Call:
    """One request to `model`, which is the speaker's own or an adjusted copy, tried as often as it may be."""

    def __init__(self, caller: Caller, request: Request, model: Model, config: RunnableConfig) -> None:
        self.caller = caller
        self.request = request
        self.model = model
        self.chat_models = inside(model)
        self.watches: list[Watch] = []
        self._hidden = request.speaker.prompt is not None and not request.streams
        self._config = merge_configs(config, _labels(request.speaker, self._hidden))
        self._tries = 0
        self._timeouts = 0
        self._waited = 0.0

    def run(self) -> Plan[Reply]:
        while True:
            try:
                message = yield from self.attempt()
                self._check_not_refused(message)
                break
            except Exception as error:
                if isinstance(error, GraphBubbleUp) and not self.caller.rehearsing:  # an interrupt or a handoff
                    raise
                fault = self.fault(error)
                wait = self._wait_before_retry(error, fault)
                if wait is None:
                    raise self._failure(error, fault) from error
                yield pause(wait)
        sandbox = self.request.speaker.sandbox
        if sandbox:  # here, so that the result is journalled with the reply and never differs on resuming
            try:
                message = yield from _run_code(message, sandbox)
            except TopoplugError as error:
                raise self._failure(error, Fault.OUTAGE) from error
        return self._reply(message)

    def attempt(self) -> Plan[AIMessage]:
        """One try."""
        return (yield from self.invoke(self.model, Watch(self.new_deadline())))

    def new_deadline(self) -> Deadline:
        return Deadline(self.caller.limits.timeout, self.caller.traffic, self.request.speaker.inner_limiters)

    def invoke(self, model: Model, watch: Watch) -> Plan[AIMessage]:
        speaker, messages = self.request.speaker, self.request.messages
        listening = not (self._hidden and self.chat_models)  # a chat model's one reply says all that its events would
        config = merge_configs(self._config, {"callbacks": [watch]}) if listening else self._config
        if any(inner.model.rate_limiter for inner in self.chat_models):
            model = rebuilt(model, lambda inner: _watched_limiter(inner, watch))
        given = speaker.input(messages, self.request.state)

        def blocking() -> Any:
            with watch.around(listening=listening):
                return model.invoke(given, config)

        async def awaitable() -> Any:
            with watch.around(listening=listening):
                return await model.ainvoke(given, config)

        self.watches.append(watch)
        abandoned = True
        try:
            output = yield Effect(blocking, awaitable, watch.deadline, calls_user=True)
            abandoned = False
        except Exception as error:
            abandoned = isinstance(error, DeadlinePassed)
            if not listening:
                watch.count_error(error)
            raise
        finally:
            watch.close(abandoned=abandoned)
        message = speaker.message(output)
        if not watch.usages and (speaker.prompt is not None or message.usage_metadata):
            watch.count(messages, message)
        check_whole(message)
        return message

    def fault(self, error: Exception) -> Fault:
        watch = self.watches[-1] if self.watches else None
        if isinstance(error, DeadlinePassed) and watch and watch.last_reply_at > watch.deadline.seconds / 2:
            return Fault.RAISED  # its model was still answering, so it is the agent that does not finish
        from_model = bool(self.chat_models) or any(error in watch.errors for watch in self.watches)
        return diagnose(error, from_model=from_model)

    def _check_not_refused(self, message: AIMessage) -> None:
        """A runnable that passes on its model's text may have dropped the marks of a refusal."""
        last = self.watches[-1].last_reply
        check_not_refused(message)
        if last and last is not message and (last.text in message.text if last.text else not message.text):
            check_not_refused(last)

    def _wait_before_retry(self, error: Exception, fault: Fault) -> float | None:
        """None if there is to be no further try."""
        limits = self.caller.limits
        backoff = limits.backoff * 2**self._tries * random.SystemRandom().uniform(0.5, 1)
        asked = min(retry_after(error), LONGEST_RETRY_AFTER)
        if fault is Fault.RATE_LIMIT and not asked:
            backoff *= RATE_LIMIT_BACKOFF
        wait = max(backoff, asked)
        self._tries += tries_made(error)
        self._timeouts += isinstance(error, DeadlinePassed)
        self._waited += 0 if fault is Fault.RATE_LIMIT else wait
        used_up = self._tries >= limits.attempts or self._timeouts >= MOST_TIMEOUTS or self._waited > PATIENCE
        shown = any(watch.streamed for watch in self.watches) and not (self._hidden or self.caller.rehearsing)
        if used_up or shown or self.request.speaker.role.once or not fault.is_transient:
            return None
        return wait

    def _reply(self, message: AIMessage) -> Reply:
        return Reply(
            message,
            usage=sum((watch.usage for watch in self.watches), Usage()),
            seconds=self.watches[-1].deadline.used() if self.watches else 0.0,
            details=dict(sum((watch.details for watch in self.watches), Counter())),
        )

    def _failure(self, error: Exception, fault: Fault) -> CallFailed:
        return CallFailed(self.request.speaker.role.name, error, fault, self._reply(AIMessage("")))


def _watched_limiter(inner: Bound, watch: Watch) -> dict[str, Any]:
    limiter = inner.model.rate_limiter
    return {"rate_limiter": WatchedLimiter(limiter, watch)} if limiter else {}


def _run_code(message: AIMessage, sandbox: Sandbox) -> Plan[AIMessage]:
    """The message, with the result of its last Python block if it has one."""
    execution = None
    if blocks := python_blocks(without_thoughts(message.text)):
        program = textwrap.dedent(blocks[-1])
        execution = yield Effect(lambda: sandbox.run(program), lambda: asyncio.wrap_future(sandbox.submit(program)))
    return message.model_copy(update={"content": with_result(message.text, execution)})
