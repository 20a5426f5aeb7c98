"""The time that one try of a call may take. Waiting for a turn, at a rate limiter or for the budget, does not count."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import Lock

from langchain_core.rate_limiters import InMemoryRateLimiter


class DeadlinePassed(TimeoutError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"no reply within {seconds:g} s")


class Traffic:
    """The seconds' worth of requests that have passed each rate limiter.

    The wait at a limiter inside a user's runnable cannot be seen. But each request that passes meanwhile has used up
    one of the limiter's turns, so the wait is at most those turns and one more.
    """

    def __init__(self) -> None:
        self._passed: Counter[InMemoryRateLimiter] = Counter()

    def note(self, limiters: Iterable[InMemoryRateLimiter]) -> None:
        self._passed.update(limiters)

    def seconds(self, limiters: Iterable[InMemoryRateLimiter], turns: int = 0) -> float:
        """With this many more `turns` at each."""
        return sum((self._passed[limiter] + turns) / limiter.requests_per_second for limiter in limiters)


class Deadline:
    """Starts when it is made. `limiters` are those inside the runnable that is called."""

    def __init__(self, seconds: float, traffic: Traffic, limiters: Iterable[InMemoryRateLimiter] = ()) -> None:
        self.seconds = seconds
        self._traffic = traffic
        self._limiters = tuple(limiters)
        self._traffic_at_start = traffic.seconds(self._limiters)
        self._lock = Lock()
        self._used = 0.0
        self._running_since = time.perf_counter()
        self._pauses = 0

    def used(self) -> float:
        with self._lock:
            return self._used + (0 if self._pauses else time.perf_counter() - self._running_since)

    def left(self) -> float:
        queued = self._traffic.seconds(self._limiters, turns=1) - self._traffic_at_start
        return self.seconds + queued - self.used()

    def note_request(self) -> None:
        self._traffic.note(self._limiters)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            if not self._pauses:
                self._used += time.perf_counter() - self._running_since
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                self._running_since = time.perf_counter()
