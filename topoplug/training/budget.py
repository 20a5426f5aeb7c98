"""The gate that every model call of a run passes as it starts, so that the cap holds whatever was estimated.

A call reserves the most that it could cost, and starts once that fits beside the other open calls. Far from the cap,
requests go out unchanged. Near it, a call that may be cut gets a reply limit, which makes its reservation exact.
"""

import math
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import RLock
from typing import Literal, get_args

from ..usage import Usage
from .ledger import SHORT_REPLY

SLACK = 0.02
NEAR_THE_CAP = 65_536  # tokens left
FIRST_REPLY = 32_768  # reserved for a reply that nothing hints at; a model's own limit above this is no hint either
LONG_REPLY = 4096  # the least that is reserved for a reply with no limit; half of it after `MANY_REPLIES`
MANY_REPLIES = 16
LOWEST_LIMIT = 256
MORE_ROOM = 8  # times the limit at which a reply was cut
NEARLY_CUT = 0.9  # of a limit
FIRST_PROMPT, LATER_PROMPT = 1.5, 1.1  # margins on a prompt's tokens: over the guess, and over the worst seen

WaitsFor = Literal["nothing", "threads", "all"]


class OutOfBudget(Exception):
    """What is left of the budget does not cover this call."""


@dataclass(frozen=True)
class Need:
    """What is known of a call before it starts.

    Attributes:
        speaker: Whose earlier calls hint at its cost.
        prompt: A guess at its input tokens.
        stated: The reply limit that its model is set to.
        possible: The longest reply that its model can give.
        can_cut: A reply limit of ours may be sent with it.
        model: Tells apart the models of one runnable.
        cut_at: The limit of ours that cut its reply before.
        exact: Its whole cost, if it is a reply from another run.
        waits_for: The open calls that it can wait for. One that blocks a thread of the event loop's can wait only for
            others in `threads`, since an async call may need that thread.
    """

    speaker: str
    prompt: int
    stated: int | None = None
    possible: int | None = None
    can_cut: bool = False
    model: str = ""
    cut_at: int = 0
    exact: int | None = None
    waits_for: WaitsFor = "all"


@dataclass(eq=False)
class Ticket:
    """A call's place at the gate. `limit` resolves to the reply limit to send, or None; or it raises `OutOfBudget`."""

    need: Need
    limit: "Future[int | None]" = field(default_factory=Future)
    reserved: float = 0.0
    is_bounded: bool = True
    started: float = 0.0


@dataclass
class Seen:
    """One speaker's calls: the longest reply, the slowest call, and the most input tokens for each one guessed."""

    calls: int = 0
    output_tokens: int = 0
    longest: int = 0
    cut_at: int = 0
    slowest: float = 0.0
    input_ratio: float = 0.0


class Gate:
    """Any thread may use it. `paid` and `longest`, each speaker's longest reply, are those of a resumed run."""

    def __init__(self, budget: float, concurrency: int, paid: int = 0, longest: Mapping[str, int] = {}) -> None:
        self.paid = paid
        self.cap = budget * (1 + SLACK)
        self._concurrency = concurrency
        self._longest_before = longest
        self._seen: dict[tuple[str, str], Seen] = {}
        self._open: set[Ticket] = set()
        self._queues: dict[str, deque[Ticket]] = {kind: deque() for kind in get_args(WaitsFor)}
        self._lock = RLock()

    def ask(self, need: Need) -> Ticket:
        """Join the queue. Every ticket must be settled, whatever becomes of it."""
        ticket = Ticket(need)
        ticket.limit.set_running_or_notify_cancel()  # a waiter that is cancelled leaves by settling
        if self.cap == math.inf:
            ticket.limit.set_result(None)
            return ticket
        with self._lock:
            queue = self._queues[need.waits_for]
            queue.insert(0 if need.cut_at else len(queue), ticket)  # one that was cut has had its wait
            self._admit_waiting()
        return ticket

    def settle(self, ticket: Ticket, usage: Usage) -> None:
        with self._lock:
            self.paid += usage.tokens
            if ticket in self._open:
                self._open.remove(ticket)
                self._learn(ticket, usage)
            elif not ticket.limit.done():
                self._queues[ticket.need.waits_for].remove(ticket)
                ticket.limit.set_exception(OutOfBudget())
            self._admit_waiting()

    def _seen_of(self, need: Need) -> Seen:
        if (key := (need.speaker, need.model)) not in self._seen:
            longest = self._longest_before.get(need.speaker)
            self._seen[key] = Seen() if longest is None else Seen(calls=1, longest=longest)
        return self._seen[key]

    def _learn(self, ticket: Ticket, usage: Usage) -> None:
        if usage.calls and ticket.need.exact is None:
            seen = self._seen_of(ticket.need)
            seen.calls += 1
            seen.output_tokens += usage.output_tokens
            seen.longest = max(seen.longest, usage.output_tokens)
            if (limit := ticket.limit.result()) and usage.output_tokens >= NEARLY_CUT * limit:
                seen.cut_at = max(seen.cut_at, limit)
            seen.slowest = max(seen.slowest, time.monotonic() - ticket.started)
            seen.input_ratio = max(seen.input_ratio, usage.input_tokens / max(1, ticket.need.prompt))

    def _admit_waiting(self) -> None:
        for queue in self._queues.values():
            while queue and self._decide(queue[0]):
                queue.popleft()

    def _decide(self, ticket: Ticket) -> bool:
        """Admit or refuse the call. False if it has to wait for others to end."""
        need, seen = ticket.need, self._seen_of(ticket.need)
        prompt = need.prompt * (seen.input_ratio * LATER_PROMPT if seen.input_ratio else FIRST_PROMPT)
        own_limit = need.exact if need.exact is not None else need.stated or need.possible or math.inf
        room = min(own_limit, _longest_likely(need, seen))
        available = self.cap - self.paid - prompt
        cutting = need.can_cut and available < max(NEAR_THE_CAP, room)
        if cutting and own_limit > LONG_REPLY:
            room = min(own_limit, self._limit_to_send(need, seen))

        fits = room <= available - sum(map(self._reserved, self._open))
        crowded = cutting and room < own_limit and self._is_crowded(need, seen)
        if (crowded or not fits) and any(_can_wait_for(need, other.need) for other in self._open):
            return False
        if not fits:  # any that are still open are those that it cannot wait for
            available -= sum(other.need.prompt + self._seen_of(other.need).longest for other in self._open)
        if available < min(room, _shortest_useful(need, seen, cutting)):
            ticket.limit.set_exception(OutOfBudget())
            return True

        room = math.floor(min(room, available)) if cutting else room
        ticket.reserved = prompt + room
        ticket.is_bounded = cutting or room == own_limit
        ticket.started = time.monotonic()
        self._open.add(ticket)
        ticket.limit.set_result(int(room) if cutting and room < own_limit else None)
        return True

    def _limit_to_send(self, need: Need, seen: Seen) -> float:
        """Enough that few replies are cut, and little enough that the other calls can go on."""
        fair_share = (self.cap - self.paid) / self._concurrency if seen.calls else LONG_REPLY
        cut_at = max(need.cut_at, seen.cut_at if seen.longest <= seen.cut_at else 0)  # until a longer reply is seen
        return max(min(fair_share, LONG_REPLY), 2 * seen.longest, MORE_ROOM * cut_at, LOWEST_LIMIT)

    def _is_crowded(self, need: Need, seen: Seen) -> bool:
        """A limit that rests on few replies is tried on few, since a cut reply is paid for and thrown away."""
        return sum(other.need.speaker == need.speaker for other in self._open) >= max(1, 2 * seen.calls)

    def _reserved(self, ticket: Ticket) -> float:
        """Short replies come back first. So a call that is taking far longer than any has may be far longer too."""
        if ticket.is_bounded or time.monotonic() - ticket.started < 2 * self._seen_of(ticket.need).slowest:
            return ticket.reserved
        return max(ticket.reserved, FIRST_REPLY)


def _longest_likely(need: Need, seen: Seen) -> float:
    if need.exact is not None:
        return need.exact
    if need.stated and need.stated <= FIRST_REPLY:
        return need.stated
    if not seen.calls:
        return FIRST_REPLY
    return max(LONG_REPLY if seen.calls < MANY_REPLIES else LONG_REPLY / 2, 2 * seen.longest)


def _shortest_useful(need: Need, seen: Seen, cutting: bool) -> float:
    """With less room than this the call is likely to be cut, or to pass the cap."""
    if need.exact is not None:
        return need.exact
    if cutting:
        return max(SHORT_REPLY, 2 * need.cut_at, seen.output_tokens / max(1, seen.calls))
    return max(SHORT_REPLY, seen.longest)


def _can_wait_for(need: Need, other: Need) -> bool:
    return need.waits_for == "all" or (need.waits_for == "threads" and other.waits_for == "threads")
