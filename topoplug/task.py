"""A labelled example."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AnyMessage, BaseMessage, HumanMessage, convert_to_messages
from pydantic import BaseModel, ConfigDict, Field, field_validator

from .digests import digest


class Task(BaseModel):
    """One question, and what its scorer needs to mark a reply.

    Attributes:
        question: The user's last message.
        answer: The expected answer, as text. Optional where the scorer needs none.
        domain: The subject that it belongs to, if known.
        conversation: The turns before the question, in any form that LangChain accepts.
        context: The LangGraph runtime context that the agents' tools need.
        state: The values of the `shared_keys` that the team will be given when it serves.
        metadata: Anything else for the scorer.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    question: str
    answer: str | None = None
    domain: str | None = None
    conversation: Sequence[AnyMessage] = ()
    context: Any = None
    state: dict[str, Any] = Field(default_factory=dict)
    metadata: dict[str, Any] = Field(default_factory=dict)

    @field_validator("question")
    @classmethod
    def _not_blank(cls, question: str) -> str:
        if not question.strip():
            raise ValueError("the question is empty")
        return question

    @field_validator("conversation", mode="before")
    @classmethod
    def _as_messages(cls, turns: Any) -> list[BaseMessage]:
        if not isinstance(turns, list | tuple):
            raise ValueError("a conversation is a list of messages")
        try:
            return convert_to_messages(turns)
        except NotImplementedError as error:
            raise ValueError("a conversation is a list of messages") from error

    @property
    def messages(self) -> list[BaseMessage]:
        """What a team is given: the conversation, then the question."""
        return [*(turn.model_copy() for turn in self.conversation), HumanMessage(self.question)]

    @property
    def key(self) -> str:
        """Identifies the task in a journal."""
        turns = [(turn.type, turn.content) for turn in self.conversation]
        return digest(self.question, self.answer, self.domain, turns, self.context, self.state, self.metadata)
