"""The LangChain face of the embedded model."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.language_models.chat_models import BaseChatModel, agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from pydantic import Field, PrivateAttr

from topoplug import InputError, Options

from . import EngineOptions, TransformersOptions
from .engine import Engine, shared_engine
from .loading import choose_device, choose_dtype
from .replies import Call, Piece

ROLES = {SystemMessage: "system", HumanMessage: "user", ToolMessage: "tool"}


class _Sampling(Options):
    """The settings that one call may override. They are checked here because `model_copy` checks nothing."""

    max_tokens: int | None = Field(ge=1)
    temperature: float = Field(ge=0)
    seed: int | None


class ChatTransformers(BaseChatModel):
    """A transformers model in this process. Copies are cheap, and all their concurrent calls share one batch."""

    model_name: str
    """A name on the Hugging Face hub, or a folder."""
    max_tokens: int | None = 256
    """The longest reply. None allows whatever fits the context."""
    temperature: float = 0
    seed: int | None = None
    engine_options: EngineOptions = EngineOptions()

    _engine: Engine = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        self._engine = shared_engine(self.model_name, self.engine_options)

    @property
    def _llm_type(self) -> str:
        return "transformers"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        dtype = choose_dtype(self.engine_options.dtype, choose_device(self.engine_options.device))
        return {"model_name": self.model_name, "dtype": str(dtype).removeprefix("torch."), **self._sampling()}

    def _sampling(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _Sampling.model_fields}

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return generate_from_stream(self._chunks(messages, stop, kwargs, streamed=False))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        return await agenerate_from_stream(self._achunks(messages, stop, kwargs, streamed=False))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        return self._chunks(messages, stop, kwargs, streamed=True)

    def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        return self._achunks(messages, stop, kwargs, streamed=True)

    def _chunks(
        self, messages: list[BaseMessage], stop: list[str] | None, overrides: dict[str, Any], *, streamed: bool
    ) -> Iterator[ChatGenerationChunk]:
        pieces: SimpleQueue[Piece | Exception] = SimpleQueue()
        with self._submitted(messages, stop, overrides, streamed, pieces.put):
            while not (chunk := self._chunk(pieces.get())).generation_info:
                yield chunk
        yield chunk

    async def _achunks(
        self, messages: list[BaseMessage], stop: list[str] | None, overrides: dict[str, Any], *, streamed: bool
    ) -> AsyncIterator[ChatGenerationChunk]:
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[Piece | Exception] = asyncio.Queue()

        def deliver(piece: Piece | Exception) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(pieces.put_nowait, piece)

        with self._submitted(messages, stop, overrides, streamed, deliver):
            while not (chunk := self._chunk(await pieces.get())).generation_info:
                yield chunk
        yield chunk

    @contextmanager
    def _submitted(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        overrides: dict[str, Any],
        streamed: bool,
        deliver: Callable[[Piece | Exception], object],
    ) -> Iterator[None]:
        """Run a call for as long as its caller stays."""
        sampling = _Sampling.parse(self._sampling() | overrides, "the embedded model")
        stops = [text for text in ([stop] if isinstance(stop, str) else stop or []) if text]
        turns = [_turn(message) for message in messages]
        call = Call(turns, sampling.max_tokens, sampling.temperature, sampling.seed, stops, streamed, deliver)
        self._engine = shared_engine(self.model_name, self.engine_options)  # a copy may name another model
        try:
            self._engine.submit(call)
            yield
        finally:
            call.cancelled = True

    def _chunk(self, piece: Piece | Exception) -> ChatGenerationChunk:
        if isinstance(piece, Exception):
            raise piece
        message = AIMessageChunk(content=piece.text)
        if piece.finish_reason is None:
            return ChatGenerationChunk(message=message)
        message.chunk_position = "last"
        message.usage_metadata = {
            "input_tokens": piece.input_tokens,
            "output_tokens": piece.output_tokens,
            "total_tokens": piece.input_tokens + piece.output_tokens,
        }
        info = {"model_name": self.model_name, "finish_reason": piece.finish_reason}
        return ChatGenerationChunk(message=message, generation_info=info)


def _turn(message: BaseMessage) -> dict[str, str]:
    if not isinstance(message.content, str):
        for block in message.content_blocks:
            if block["type"] in ("image", "audio", "video", "file"):
                raise ModelInvalidRequestError(f"The embedded model reads only text, not {block['type']} content.")
    role = next((role for kind, role in ROLES.items() if isinstance(message, kind)), "assistant")
    return {"role": message.role if isinstance(message, ChatMessage) else role, "content": str(message.text)}


def create(name: str, options: TransformersOptions) -> BaseChatModel:
    if not name.strip():
        raise InputError("Name the model after 'transformers:', by its hub name or its folder.")
    choose_device(options.device)  # refuse a missing device now, not in the first call
    return ChatTransformers(
        model_name=str(Path(name).expanduser()) if name.startswith("~") else name,
        max_tokens=options.max_tokens,
        temperature=options.temperature,
        seed=options.seed,
        engine_options=EngineOptions(**options.model_dump(include=set(EngineOptions.model_fields))),
    )
