"""From messages to tokens, and from tokens to the text of a reply."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from jinja2 import TemplateError
from langchain_core.exceptions import ModelInvalidRequestError


class Codec:
    """A tokenizer and its chat template. Only the template can produce control tokens, never a message."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._controls = {token.content: id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
        either = "|".join(map(re.escape, sorted(self._controls, key=len, reverse=True))) or "(?!)"
        self._control = re.compile(f"({either})")
        self._control_start = re.compile(f"(?={either}).")
        self._wedge = uuid4().hex

    def encode(self, messages: Sequence[Mapping[str, str]]) -> list[int]:
        """A message that spells a control token has a wedge driven into it, until the template's own are split off."""
        wedged = [
            {key: self._control_start.sub(rf"\g<0>{self._wedge}", text) for key, text in message.items()}
            for message in messages
        ]
        try:
            prompt = self._tokenizer.apply_chat_template(wedged, add_generation_prompt=True, tokenize=False)
        except (TemplateError, ValueError) as error:
            raise ModelInvalidRequestError(f"The model's chat template rejects these messages: {error}") from error
        if self._wedge not in prompt:
            return self._tokens(prompt, literal=False)
        tokens = []
        for part in self._control.split(prompt):
            if part in self._controls:
                tokens.append(self._controls[part])
            else:
                tokens += self._tokens(part.replace(self._wedge, ""), literal=True)
        return tokens

    def decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _tokens(self, text: str, *, literal: bool) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=literal, verbose=False).input_ids


def stop_position(text: str, stops: Sequence[str]) -> int | None:
    """Where the first stop string begins, if there is one."""
    return min((text.index(stop) for stop in stops if stop in text), default=None)


def settled(text: str, stops: Sequence[str]) -> str:
    """`text` without an ending that later tokens could change: half a character, or the start of a stop string."""
    text = text.rstrip("\N{REPLACEMENT CHARACTER}")
    held = max((size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size])), default=0)
    return text[: len(text) - held]
