"""What a runnable or a scorer asked of its models, and what it returned. A resumed run plays these back."""

import re
from collections import defaultdict
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, message_to_dict

from ..digests import digest
from ..records import Record
from ..runtime.watch import ModelCall

SCORER = "scorer"
FAILED = "failed"

_TRANSPORT = re.compile("stream|retries|timeout|key|url")
_MOMENTS = re.compile(
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d)?|\d\d:\d\d:\d\d|(?<=\d\d:\d\d):\d\d(?:\.\d+)?"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
"""Dates, times and UUIDs, which differ between two runs of the same code."""


class Recording(Record):
    who: str
    """A speaker's key, or `SCORER`."""
    task: str
    given: Any
    """A runnable's messages, or the reply that the scorer marked."""
    exchanges: dict[str, list[dict[str, Any]]]
    """The replies to each prompt, under the prompt's hash. There are none where they cannot be played back."""
    result: str
    """A hash of the reply, the score, or `FAILED`."""


def text_hash(text: str) -> str:
    return digest(_MOMENTS.sub("", text))


def prompt_hash(call: ModelCall) -> str:
    """Changes with the model, its settings, its tools and its messages."""
    parameters = {
        name: value
        for name, value in sorted(call.parameters.items())
        if value is not None and not _TRANSPORT.search(name)
    }
    model = [call.metadata.get(name) for name in ("ls_model_name", "ls_temperature", "ls_max_tokens")]
    return digest(model, parameters, [_shape(message) for message in call.messages])


def _shape(message: BaseMessage) -> object:
    tools = [call["name"] for call in getattr(message, "tool_calls", ())]
    return message.type, _MOMENTS.sub("", message.text), tools


class Exchanges:
    def __init__(self) -> None:
        self.replies: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._prompts: dict[object, str] = {}

    def asked(self, call: ModelCall) -> None:
        self._prompts[call.id] = prompt_hash(call)
        self.replies.setdefault(self._prompts[call.id], [])

    def answered(self, call: ModelCall, reply: AIMessage) -> None:
        """A reply is played back through LangChain's cache, which `stream` and plain language models do not use."""
        if not isinstance(reply, AIMessageChunk) and call.metadata.get("ls_model_type") == "chat":
            self.add(self._prompts[call.id], reply)

    def add(self, prompt: str, reply: AIMessage) -> None:
        self.replies[prompt].append(message_to_dict(reply))
