"""The keys and values of recent prompts, in a trie of fixed size."""

from collections import OrderedDict
from collections.abc import Sequence

import torch

ROOT = -1


class PrefixCache:
    """Holds each token of a prompt in one slot, found by the slot of the token before it.

    Paths are marked as used from leaf to root, so the least recently used slot is always a leaf and can be taken.
    Keys and values go in and out with the shape [layers, 2, heads, tokens, head size].
    """

    def __init__(self, storage: torch.Tensor) -> None:
        self._storage = storage
        self._capacity = storage.shape[3]
        self._slots: OrderedDict[tuple[int, int], int] = OrderedDict()

    def match(self, tokens: Sequence[int]) -> list[int]:
        """The slots of the longest beginning of `tokens` that is held."""
        path: list[int] = []
        for token in tokens:
            slot = self._slots.get((path[-1] if path else ROOT, token))
            if slot is None:
                break
            path.append(slot)
        self._touch(path, tokens)
        return path

    def read(self, path: list[int]) -> torch.Tensor:
        return self._storage[:, :, :, path]

    def add(self, tokens: Sequence[int], states: torch.Tensor) -> None:
        tokens = tokens[: self._capacity]
        path = self.match(tokens)
        known = len(path)
        for token in tokens[known:]:
            slot = len(self._slots) if len(self._slots) < self._capacity else self._slots.popitem(last=False)[1]
            self._slots[path[-1] if path else ROOT, token] = slot
            path.append(slot)
        self._touch(path, tokens)
        self._storage[:, :, :, path[known:]] = states[:, :, :, known : len(path)]

    def _touch(self, path: list[int], tokens: Sequence[int]) -> None:
        for key in reversed(list(zip([ROOT, *path], tokens[: len(path)], strict=False))):
            self._slots.move_to_end(key)
