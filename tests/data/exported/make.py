"""Writes the files beside it, which let the C++ tests run without Python. Run it with torch 2.11."""

import copy
import io
import json
import re
from pathlib import Path

import models
import torch

HERE = Path(__file__).resolve().parent


def export(model, inputs, shapes, name):
    program = torch.export.export(model, inputs, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        if trace := node.meta.get("stack_trace"):
            trace = re.sub(r'File "[^"]*/site-packages/', 'File "site-packages/', trace)
            node.meta["stack_trace"] = trace.replace(f"{HERE}/", "")
    # Saved to a path, the archive would name its top folder after it.
    archive = io.BytesIO()
    torch.export.save(program, archive)
    (HERE / name).write_bytes(archive.getvalue())


def tokens_of(batch, length):
    tokens = (torch.arange(batch * length) * 7 % models.VOCABULARY).view(batch, length)
    return tokens, (tokens + 1) % models.VOCABULARY


def losses_of(model, steps):
    """With seed 1 and plain SGD at a rate of 0.1."""
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss, _ = model(*tokens_of(3, 5))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main():
    torch.manual_seed(0)
    tiny = models.Tiny()
    batch, length = torch.export.Dim("batch", max=1024), torch.export.Dim("length", max=models.LONGEST)
    shapes = ({0: batch, 1: length},) * 2
    export(copy.deepcopy(tiny).train(), tokens_of(2, 8), shapes, "tiny.pt2")
    export(copy.deepcopy(tiny).eval(), tokens_of(2, 8), shapes, "tiny_eval.pt2")
    export(models.Fragile(), (torch.ones(2, 4),), ({0: batch},), "fragile.pt2")

    losses = losses_of(tiny, 3)
    expected = {
        "losses": losses,
        "eval_loss_after": tiny.eval()(*tokens_of(3, 5))[0].item(),
        "state_dict": list(tiny.state_dict()),
    }
    (HERE / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


if __name__ == "__main__":
    main()
