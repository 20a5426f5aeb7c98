"""The thread that owns a model: it takes calls from any thread, and runs as many together as fit."""

import atexit
import threading
from collections import deque
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from langchain_core.exceptions import ModelError, ModelNotFoundError

from . import EngineOptions
from .loading import Loaded, download, load
from .replies import Call, Reply

IDLE_SECONDS = 5.0  # then the thread ends, and the weights last only as long as a chat model refers to them


class Engine:
    def __init__(self, name: str, options: EngineOptions) -> None:
        self._name, self._options = name, options
        self._model: Loaded | None = None
        self._inbox: SimpleQueue[Call | None] = SimpleQueue()
        self._waiting: deque[Reply] = deque()
        self._running: list[Reply] = []
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closed = self._downloading = False

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_engine, (self._name, self._options)

    def submit(self, call: Call) -> None:
        with self._lock:
            if self._closed:
                raise ModelError("The embedded model has shut down, because the interpreter is exiting.")
            self._inbox.put(call)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._serve, name="topoplug-transformers", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """Wait for the current pass. A thread that is inside torch when the interpreter ends aborts the process."""
        with self._lock:
            self._closed, thread = True, self._thread
        self._inbox.put(None)
        if thread and thread.is_alive() and not self._downloading:
            thread.join()

    def _serve(self) -> None:
        with torch.inference_mode():
            while not self._closed:
                try:
                    call = self._inbox.get(block=not (self._running or self._waiting), timeout=IDLE_SECONDS)
                except Empty:
                    if self._running or self._waiting:
                        self._advance()
                    elif self._retire():
                        return
                else:
                    if call and not call.cancelled:
                        self._accept(call)

    def _retire(self) -> bool:
        with self._lock:
            if self._inbox.empty():
                self._thread = None
            return self._thread is None

    def _accept(self, call: Call) -> None:
        try:
            self._model = self._model or self._load()
            self._waiting.append(Reply(call, self._model))
        except Exception as error:
            call.deliver(error)
            while self._model is None and not self._inbox.empty():  # they would each try to load it again
                if other := self._inbox.get():
                    other.deliver(error)

    def _load(self) -> Loaded:
        try:
            try:
                return load(self._name, self._options)
            except OSError:
                if Path(self._name).exists():
                    raise
            self._download()
            return load(self._name, self._options)
        except Exception as error:
            reason = " ".join(str(error).split())[:300].rstrip(".")
            raise ModelNotFoundError(
                f"The model {self._name!r} cannot be loaded: {reason}. "
                "Give the hub name or the folder of a chat model with safetensors weights."
            ) from error

    def _download(self) -> None:
        self._downloading = True
        try:
            if not self._closed:
                download(self._name)
        finally:
            self._downloading = False
        if self._closed:
            raise SystemExit  # ends only this thread, before it enters torch again

    def _advance(self) -> None:
        """Drop what was cancelled, admit what fits in order of arrival, and run one pass."""
        assert self._model
        batch = self._model.batch
        try:
            for reply in [reply for reply in self._running if reply.call.cancelled]:
                batch.remove(reply.tokens)
                self._running.remove(reply)
            while self._waiting:
                if self._waiting[0].call.cancelled:
                    self._waiting.popleft()
                elif batch.admit(self._waiting[0].tokens):
                    self._running.append(self._waiting.popleft())
                else:
                    break
            logits = batch.step() if self._running else {}
            for reply in list(self._running):
                if reply.tokens in logits and reply.extend(logits[reply.tokens]):
                    batch.remove(reply.tokens)
                    self._running.remove(reply)
        except Exception as error:  # such as running out of memory
            for reply in self._running or [self._waiting.popleft()]:
                reply.call.deliver(error)
            self._running.clear()
            batch.clear()


_engines: WeakValueDictionary[tuple[str, EngineOptions], Engine] = WeakValueDictionary()
_engines_lock = threading.Lock()


def shared_engine(name: str, options: EngineOptions) -> Engine:
    """The one engine for these weights. It loads them on its first call."""
    with _engines_lock:
        if (engine := _engines.get((name, options))) is None:
            engine = _engines[name, options] = Engine(name, options)
        return engine


@atexit.register
def _close_engines() -> None:
    for engine in list(_engines.values()):
        engine.close()
