"""How a model of test_exported.py is exported, and what eager Python makes of it. It needs only torch.

As a program it exports, so that another version of torch can: exported_case.py FOLDER MODULE CLASS
"""

import contextlib
import importlib
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

EXPORTED_SIZE = (3, 12)
TRAINED_SIZES = [(5, 16), (2, 20)] * 5


class Case(nn.Module):
    """A model whose first output is its loss."""

    eval_mode = "same"  # Or "refused", or "file" for a second export in eval mode.
    hooked = None  # The name of a module that gets the peer's hook.
    dynamic_shapes = None  # By default, each size that depends on the batch or the length.
    decomposed = False
    strict = False
    while_exporting = contextlib.nullcontext
    needs = None  # What it takes to export, beyond torch 2.11.

    def inputs(self, batch, length):
        return (torch.randn(batch, length, 8),)

    def keyword_inputs(self, batch, length):
        return {}

    def call(self, size):
        return self.inputs(*size), self.keyword_inputs(*size)


def cases_in(module):
    """Its own classes, but for the parts and bases, whose names begin with an underscore."""
    return [
        each
        for name, each in vars(module).items()
        if isinstance(each, type) and each.__module__ == module.__name__ and not name.startswith("_")
    ]


def make(case):
    torch.manual_seed(0)
    return case()


def export(model):
    calls = [model.call(size) for size in (EXPORTED_SIZE, *TRAINED_SIZES[:2])]
    shapes = model.dynamic_shapes
    if shapes is None:
        shapes = torch.export.AdditionalInputs()
        for call in calls:
            shapes.add(*call)
    with model.while_exporting():
        program = torch.export.export(model, *calls[0], dynamic_shapes=shapes, strict=model.strict)
    return program.run_decompositions() if model.decomposed else program


def save(case, folder):
    torch.export.save(export(make(case)), folder / f"{case.__name__}.pt2")
    if case.eval_mode == "file":
        torch.export.save(export(make(case).eval()), folder / f"{case.__name__}.eval.pt2")


def numbered(prefix, tensors):
    return {f"{prefix}.{i}": each.detach().clone() for i, each in enumerate(tensors) if each is not None}


def input_tensors(call, varies):
    """An int that varies between calls is passed as a tensor. Any other value is a part of the graph."""
    leaves = zip(tree_leaves(call), varies, strict=True)
    return [torch.as_tensor(each) for each, is_passed in leaves if is_passed]


def output_tensors(outputs):
    """None stays, and a number becomes a tensor that holds all of it."""
    return [
        each if each is None else torch.as_tensor(each, dtype=torch.float64 if isinstance(each, float) else None)
        for each in tree_leaves(outputs)
    ]


def train(model):
    """Does what exported_peer.cpp does. Gives the batches as they were before, the results and the final state."""
    calls = [model.call(size) for size in TRAINED_SIZES]
    pairs = zip(tree_leaves(calls[0]), tree_leaves(calls[1]), strict=True)
    varies = [torch.is_tensor(first) or first != second for first, second in pairs]
    batches, results = {}, {}
    if model.hooked:
        model.get_submodule(model.hooked).register_forward_hook(lambda _, args, out: out.tanh() + args[0].mean())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    torch.manual_seed(1)
    for step, (args, kwargs) in enumerate(calls):
        batches |= numbered(step, input_tensors((args, kwargs), varies))
        optimizer.zero_grad()
        outputs = output_tensors(model(*args, **kwargs))
        outputs[0].backward()
        results |= numbered(f"output.{step}", outputs)
        results |= numbered(f"input.{step}", input_tensors((args, kwargs), varies))
        optimizer.step()
    results |= {f"buffer.{name}": each.detach().clone() for name, each in model.named_buffers()}
    results |= {f"parameter.{name}": each.detach().clone() for name, each in model.named_parameters()}
    state = {name: each.clone() for name, each in model.state_dict().items()}
    with torch.no_grad():
        results |= numbered("eval", output_tensors(model.eval()(*calls[0][0], **calls[0][1])))
    return {name: each.contiguous() for name, each in batches.items()}, results, state


if __name__ == "__main__":
    folder, module, name = sys.argv[1:]
    save(getattr(importlib.import_module(module), name), Path(folder))
