"""Attention for a pass whose one input row holds the new tokens of many sequences, end to end, with no padding."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "topoplug_packed"


class Packing:
    """Where each token of one pass belongs.

    Args:
        cache: Keys and values, [layers, 2, rows, heads, width, head size].
        spans: For each row in use, the positions of its new tokens. None is empty.
    """

    def __init__(self, cache: torch.Tensor, spans: Sequence[range]) -> None:
        self._cache = cache
        self._width = max(span.stop for span in spans)
        self._masks: dict[int | None, torch.Tensor] = {}
        ends = list(accumulate(map(len, spans)))
        self._prompts = [
            (row, slice(end - len(span), end), span.stop)
            for row, (span, end) in enumerate(zip(spans, ends, strict=True))
            if len(span) > 1
        ]
        self._rows = torch.tensor([row for row, span in enumerate(spans) for _ in span], device=cache.device)
        self.positions = torch.tensor([position for span in spans for position in span], device=cache.device)
        self.lasts = torch.tensor(ends, device=cache.device) - 1

    def attend(
        self,
        layer: int,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        window: int | None,
    ) -> torch.Tensor:
        """Store the new keys and values, and attend. All tensors are [tokens, heads, head size]."""
        keys, values = self._cache[layer, :, : len(self.lasts), :, : self._width]
        keys[self._rows, :, self.positions] = key
        values[self._rows, :, self.positions] = value
        mask = self._mask(window)
        output = torch.empty_like(query)

        # Every row's last token, in one call. Query heads that share a key head stand in for a run of queries.
        grouped = query[self.lasts].unflatten(1, (key.shape[1], -1))
        attended = scaled_dot_product_attention(grouped, keys, values, mask[self.lasts, None, None], scale=scale)
        output[self.lasts] = attended.flatten(1, 2)

        for row, tokens, length in self._prompts:
            output[tokens] = scaled_dot_product_attention(
                query[None, tokens].transpose(1, 2),
                keys[None, row, :, :length],
                values[None, row, :, :length],
                mask[tokens, :length],
                scale=scale,
                enable_gqa=True,
            )[0].transpose(0, 1)
        return output

    def _mask(self, window: int | None) -> torch.Tensor:
        """Which positions of its own row each token may see, [tokens, width]."""
        if window not in self._masks:
            distance = self.positions[:, None] - torch.arange(self._width, device=self.positions.device)
            self._masks[window] = (distance >= 0) & (distance < (window or self._width))
        return self._masks[window]


def _forward(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    packing: Packing,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return packing.attend(module.layer_idx, query, key, value, scaling, sliding_window)[None], None


AttentionInterface.register(IMPLEMENTATION, _forward)
