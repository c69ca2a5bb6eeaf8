"""The ways to make a graph of a model, from the fastest to the most general. exported_model.cpp calls each."""

from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from packed_attention import PackedAttention
from torch import Tensor
from transformers import PreTrainedModel


@dataclass(frozen=True)
class Probe:
    """Random rows to try a model on. They are [rows, positions], padded on the right."""

    input_ids: Tensor
    is_token: Tensor

    @staticmethod
    def of(lengths: list[int], vocab_size: int) -> "Probe":
        generator = torch.Generator().manual_seed(0)
        ids = torch.randint(vocab_size, (len(lengths), max(lengths)), generator=generator)
        return Probe(ids, torch.arange(max(lengths)) < torch.tensor(lengths).unsqueeze(1))

    @property
    def labels(self) -> Tensor:
        return self.input_ids.masked_fill(~self.is_token, -100)

    def given_to(self, model: PreTrainedModel) -> Any:
        """As Hugging Face's Trainer calls a model."""
        return model(input_ids=self.input_ids, attention_mask=self.is_token.long(), labels=self.labels, use_cache=False)


class Form(torch.nn.Module):
    """Has the model's modules and weights as its own, so that the graph keeps their names."""

    name: str

    def __init__(self, model: PreTrainedModel) -> None:
        super().__init__()
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[table] = model.__dict__[table]
        self.__dict__["whole"] = model

    def inputs(self, probe: Probe) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def call(self, **inputs: Tensor) -> Any:
        return self.whole.forward(**inputs, use_cache=False)


class StatesForm(Form):
    """Leaves the head to linear_cross_entropy. A factor that the model puts on its logits then falls on the states."""

    def states(self, **inputs: Tensor) -> Tensor:
        with patch.object(self.whole.get_output_embeddings(), "forward", lambda states: states):
            return self.call(**inputs).logits

    def token_states(self, probe: Probe) -> Tensor:
        """[tokens, width]"""
        raise NotImplementedError


class Packed(StatesForm):
    name = "packed"

    def inputs(self, probe: Probe) -> tuple[Tensor, ...]:
        slots = probe.is_token.flatten().nonzero().squeeze(1).contiguous()
        grid = torch.zeros_like(probe.input_ids).masked_scatter(probe.is_token, torch.arange(len(slots)))
        return probe.input_ids[probe.is_token], slots, grid

    def forward(self, input_ids: Tensor, slots: Tensor, grid: Tensor) -> Tensor:
        row = input_ids.unsqueeze(0)
        positions = (slots % grid.shape[1]).unsqueeze(0)
        with PackedAttention(grid, slots).used_by(self.whole):
            # Without a mask, transformers would look for the rows' starts and make a mask of its own.
            return self.states(input_ids=row, position_ids=positions, attention_mask=torch.ones_like(row)).squeeze(0)

    def token_states(self, probe: Probe) -> Tensor:
        return self(*self.inputs(probe))


class Padded(StatesForm):
    name = "padded"

    def inputs(self, probe: Probe) -> tuple[Tensor, ...]:
        return (probe.input_ids,)

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.states(input_ids=input_ids)

    def token_states(self, probe: Probe) -> Tensor:
        return self(probe.input_ids)[probe.is_token]


class OwnLoss(Form):
    name = "loss"

    def inputs(self, probe: Probe) -> tuple[Tensor, ...]:
        return probe.input_ids, probe.is_token.long(), probe.labels

    def forward(self, input_ids: Tensor, attention_mask: Tensor, labels: Tensor) -> Tensor:
        return self.call(input_ids=input_ids, attention_mask=attention_mask, labels=labels).loss
