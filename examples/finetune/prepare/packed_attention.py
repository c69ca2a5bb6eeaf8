"""Attention for a model whose other layers see a batch's tokens end to end, as one row without padding."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

NAME = "packed_sdpa"


@dataclass(frozen=True)
class PackedAttention:
    # [rows, positions]: the token at each place. Padding may hold any token, since it follows all that counts.
    grid: Tensor
    # [tokens]: each token's place in the flattened grid.
    slots: Tensor

    def mask(self, mask_function: Callable[..., Any], use_vmap: bool = False, **_: Any) -> Tensor | None:
        """The model's own mask, such as a sliding window, for one row of the grid."""
        if mask_function is causal_mask_function:
            return None
        length = self.grid.shape[1]
        options = {"use_vmap": use_vmap, "allow_is_causal_skip": False, "device": self.grid.device}
        return sdpa_mask(1, length, length, mask_function=mask_function, **options)

    def attend(
        self, module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, **options: Any
    ) -> tuple[Tensor, None]:
        """From [1, heads, tokens, width] to [1, tokens, heads, width]."""
        in_rows = (self._in_rows(each) for each in (query, key, value))
        mixed, _ = sdpa_attention_forward(module, *in_rows, attention_mask, **options)
        return mixed.flatten(0, 1).index_select(0, self.slots).unsqueeze(0), None

    @contextmanager
    def used_by(self, model: PreTrainedModel) -> Iterator[None]:
        AttentionInterface.register(NAME, self.attend)
        AttentionMaskInterface.register(NAME, self.mask)
        with patch.object(model.config.get_text_config(decoder=True), "_attn_implementation_internal", NAME):
            yield

    def _in_rows(self, heads: Tensor) -> Tensor:
        tokens = heads.squeeze(0).transpose(0, 1)
        return tokens.index_select(0, self.grid.flatten()).unflatten(0, self.grid.shape).transpose(1, 2)
