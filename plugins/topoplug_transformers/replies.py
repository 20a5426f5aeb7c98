"""One call, and its reply as it grows token by token."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from langchain_core.exceptions import ContextOverflowError

from .batches import Tokens
from .loading import Loaded
from .text import settled, stop_position


@dataclass(frozen=True)
class Piece:
    """More of a reply. The last piece has a `finish_reason` and the token counts."""

    text: str
    finish_reason: Literal["stop", "length"] | None = None
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass
class Call:
    """The engine's thread hands `deliver` each piece, or the error that ends the call. Any thread may cancel it."""

    messages: list[dict[str, str]]
    max_tokens: int | None
    temperature: float
    seed: int | None
    stop: list[str]
    streamed: bool
    deliver: Callable[[Piece | Exception], object]
    cancelled: bool = False


class Reply:
    def __init__(self, call: Call, model: Loaded) -> None:
        prompt = model.codec.encode(call.messages)
        if len(prompt) >= model.context:
            raise ContextOverflowError(
                f"The prompt's {len(prompt):,} tokens leave no room for a reply in a context of {model.context:,}."
            )
        limit = min(len(prompt) + (call.max_tokens or model.context), model.context)
        self.call = call
        self.tokens = Tokens(prompt, len(prompt), limit)
        self._model = model
        self._random = random.Random(call.seed)
        self._delivered = 0

    def extend(self, logits: torch.Tensor) -> bool:
        """Choose the next token and deliver what is ready. Return whether the reply is finished."""
        call, tokens = self.call, self.tokens
        tokens.ids.append(self._choose(logits))
        ended = tokens.ids[-1] in self._model.end_tokens
        finished = ended or len(tokens.ids) == tokens.limit
        if not (finished or call.streamed or call.stop):
            return False
        text = self._model.codec.decode(tokens.ids[tokens.prompt_length : -1 if ended else None])
        cut = stop_position(text, call.stop)
        if finished or cut is not None:
            reason: Literal["stop", "length"] = "stop" if ended or cut is not None else "length"
            written = len(tokens.ids) - tokens.prompt_length
            call.deliver(Piece(text[self._delivered : cut], reason, tokens.prompt_length, written))
            return True
        if call.streamed and (new := settled(text, call.stop)[self._delivered :]):
            self._delivered += len(new)
            call.deliver(Piece(new))
        return False

    def _choose(self, logits: torch.Tensor) -> int:
        if not self.call.temperature:
            return int(logits.float().cpu().numpy().argmax())
        logits = logits.cpu().double()
        cumulative = ((logits - logits.max()) / self.call.temperature).exp().cumsum(0)
        return int(torch.searchsorted(cumulative, self._random.random() * cumulative[-1]))
