"""Sentence embeddings. Each encoder is loaded once, when it is first needed."""

from collections.abc import Sequence
from functools import cache, lru_cache
from threading import Lock
from typing import Any

import numpy as np
from langchain_core.messages import BaseMessage
from numpy.typing import NDArray

from ..errors import InputError, brief
from ..text import mended
from .options import DEFAULT_ENCODER

MAX_CHARACTERS = 8000  # well past what an encoder reads, and spares it tokenising the rest
TURNS_CONSIDERED = 8
TOPICAL_SHARE = 0.55

Vectors = NDArray[np.float32]
_lock = Lock()  # a fast tokenizer serves one thread at a time
loading_lock = Lock()
"""Hold it while transformers loads a model. It patches its own classes meanwhile, so two loads at once go wrong."""


@cache
def _model(encoder: str) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    bars = logging.is_progress_bar_enabled()
    try:
        with loading_lock:
            try:
                logging.disable_progress_bar()
                return SentenceTransformer(encoder, device="cpu", local_files_only=True)  # asks the hub nothing
            except Exception:
                return SentenceTransformer(encoder, device="cpu")
    except Exception as error:
        raise InputError(f"The encoder {encoder!r} cannot be loaded: {brief(error)}") from error
    finally:
        if bars:
            logging.enable_progress_bar()


def embed(texts: Sequence[str], encoder: str = DEFAULT_ENCODER) -> Vectors:
    """A unit vector for each text, as rows. `encoder` is any Hugging Face encoder's name or folder."""
    with _lock:
        clipped = [mended(text[:MAX_CHARACTERS]) for text in texts]
        return _model(encoder).encode(clipped, normalize_embeddings=True, show_progress_bar=False).astype(np.float32)


def embed_one(text: str, encoder: str = DEFAULT_ENCODER) -> Vectors:
    """One text's vector. Recent ones are remembered, since a conversation's turns come back."""
    return _remembered(text[:MAX_CHARACTERS], encoder).copy()


@lru_cache(2048)
def _remembered(text: str, encoder: str) -> Vectors:
    return embed([text], encoder)[0]


def topical_turn(conversation: Sequence[BaseMessage], encoder: str | None, landmarks: Vectors | None) -> str:
    """The user's latest turn that names a topic, so that "yes, do that" stays with the agents who were asked.

    A turn names a topic if it is at least `TOPICAL_SHARE` as close to a landmark as the closest recent turn is.
    """
    turns = [str(turn.text) for turn in conversation if turn.type == "human"][-TURNS_CONSIDERED:]
    if len(turns) < 2 or encoder is None or landmarks is None or not len(landmarks):
        return turns[-1] if turns else " ".join(turn.text for turn in conversation[-1:])
    closeness = np.array([(landmarks @ embed_one(turn, encoder)).max() for turn in turns]).clip(0)
    return turns[np.flatnonzero(closeness >= TOPICAL_SHARE * closeness.max())[-1]]
