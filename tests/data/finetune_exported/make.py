"""Writes model/, a tiny language model as ./run finetune prepares one in its packed form. Run it with torch 2.11."""

import io
import json
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).resolve().parent / "model"
VOCABULARY, WIDTH, HEADS, LONGEST = 96, 16, 2, 32


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.qkv_proj = nn.Linear(WIDTH, 3 * WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        nn.init.normal_(self.embed.weight, std=0.1)

    def forward(self, input_ids, slots, grid):
        angles = (slots % grid.shape[1]).unsqueeze(1) / torch.arange(1, WIDTH + 1, device=input_ids.device)
        x = self.embed(input_ids) + 0.1 * angles.sin()
        q, k, v = self.qkv_proj(x)[grid].unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.norm(x + mixed.transpose(1, 2).reshape(-1, WIDTH)[slots])


def main():
    torch.manual_seed(0)
    model = Packed()
    inputs = torch.arange(13), torch.arange(13), torch.arange(15).clamp(max=12).view(3, 5)
    shapes = tuple([torch.export.Dim.DYNAMIC] * each.dim() for each in inputs)
    program = torch.export.export(model.eval(), inputs, dynamic_shapes=shapes)
    program._guards_code = []
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    archive = io.BytesIO()
    torch.export.save(program, archive)
    (FOLDER / "train.pt2").write_bytes(archive.getvalue())
    notes = {"format": 1, "form": "packed", "from_scratch": False}
    notes |= {"graph_file": "train.pt2", "eval_graph_file": "train.pt2"}
    notes |= {"vocab_size": VOCABULARY, "positions": LONGEST, "width": WIDTH, "head_weight": "embed.weight"}
    notes |= {"lora_targets": ["qkv_proj"], "saved_weights": list(model.state_dict())}
    (FOLDER / "export.json").write_text(json.dumps(notes, indent=2) + "\n")
    (FOLDER / "config.json").write_text("{}\n")


if __name__ == "__main__":
    main()
