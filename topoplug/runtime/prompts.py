"""What an agent sees: its own prompt, the conversation, and its predecessors' replies.

The parts come in order of how widely they are shared, so that a server's prefix cache hits.
"""

import html
import re
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from pydantic_core import to_json

from ..agent import Role

JUDGE_PROMPT = "Weigh the replies, which may be wrong, and give the user the best answer in their format."
FORMAT_PROMPT = "Put the reply that follows the user's message into the required format, without changing it."
BRIEFING_ID = "topoplug-briefing"

_TAGS = re.compile(r"<(?=\s*/?\s*(?:reply|state)\b)", re.IGNORECASE)


def _quoted(tag: str, text: str, **attributes: str) -> str:
    """Wrap `text` so that it can neither close its own tag nor pose as another's."""
    written = "".join(f' {name}="{html.escape(value)}"' for name, value in attributes.items() if value)
    return f"<{tag}{written}>\n{_TAGS.sub('&lt;', text)}\n</{tag}>"


def _joined(first: str | list[Any], second: str | list[Any]) -> str | list[Any]:
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    parts = ([{"type": "text", "text": part}] if isinstance(part, str) else part for part in (first, second) if part)
    return [block for part in parts for block in part]


def briefing(
    prompt: str | None,
    conversation: Sequence[BaseMessage],
    heard: Sequence[tuple[Role, str]],
    state: Mapping[str, Any],
) -> list[BaseMessage]:
    """The messages for one call. Turns keep alternating, since many chat templates refuse anything else."""
    messages = list(conversation)
    if prompt is not None:
        system: str | list[Any] = prompt
        while messages and isinstance(messages[0], SystemMessage):
            system = _joined(system, messages.pop(0).content)
        messages.insert(0, SystemMessage(system))
    notes = [
        _quoted("state", value if isinstance(value, str) else to_json(value, fallback=str).decode(), key=key)
        for key, value in state.items()
    ]
    notes += [_quoted("reply", text, by=role.name, role=role.description) for role, text in heard]
    if notes:
        content: str | list[Any] = "\n".join(notes)
        if isinstance(messages[-1], HumanMessage):
            content = _joined(messages.pop().content, content)
        messages.append(HumanMessage(content, id=BRIEFING_ID))
    return messages
