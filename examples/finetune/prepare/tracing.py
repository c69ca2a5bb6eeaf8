"""torch.export, set up so that the graph holds for any batch and under mixed precision."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from checks import UnfitError, is_close
from forms import Form, Probe
from source import Source
from torch.export import Dim, ExportedProgram
from transformers import PreTrainedModel

# A graph is not tried on longer rows, which would take too long.
LONGEST_TRY = 1024
# transformers defines it in Python, and tt::Exported has one of its own.
GROUPED_PRODUCT = "transformers.grouped_mm_fallback.default"


@contextmanager
def float32_regions_kept(model: PreTrainedModel) -> Iterator[None]:
    """transformers marks them, as for rotary angles, only while autocast is on. It may be on when the graph runs."""
    with ExitStack() as patches:
        for name in {type(module).__module__ for module in model.modules()}:
            if hasattr(sys.modules[name], "maybe_autocast"):
                patches.enter_context(patch.object(sys.modules[name], "maybe_autocast", torch.autocast))
        yield


@contextmanager
def no_lots_for_layers(model: PreTrainedModel) -> Iterator[None]:
    """LayerDrop branches on a random number, which cannot be exported, even where its rate is 0."""
    rates = {module.layerdrop for module in model.modules() if hasattr(module, "layerdrop")}
    draw = torch.rand

    def draw_unless_a_lot(*sizes: Any, **options: Any) -> Any:
        return 1.0 if sizes == ([],) else draw(*sizes, **options)

    with patch.object(torch, "rand", draw_unless_a_lot if rates == {0} else draw):
        yield


def check_operators(program: ExportedProgram) -> None:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes):
        is_built_in = getattr(node.target, "namespace", "aten") in ("aten", "prims", "higher_order")
        if not is_built_in and str(node.target) != GROUPED_PRODUCT:
            raise UnfitError(f"it needs the operator {node.target}, which only Python has")


def check_ranges(program: ExportedProgram, positions: int) -> None:
    for limits in program.range_constraints.values():
        if limits.lower >= 2 and (limits.lower > 2 or limits.upper < positions):
            raise UnfitError(f"its graph holds only for sizes from {limits.lower} to {limits.upper}")


def doubtful_lengths(program: ExportedProgram, form: Form, positions: int) -> list[int]:
    """The rows' lengths at which something that tracing assumed is false. Most such assumptions change no result."""
    guards = getattr(program.module(), "_guards_fn", None)

    def holds(length: int) -> bool:
        try:
            if guards:
                guards(*form.inputs(Probe.of([length, 2], 1)))
        except AssertionError:
            return False
        return True

    lengths = [*range(2, 600), *(2**power + more for power in range(10, 18) for more in (0, 1))]
    return [length for length in lengths if length <= positions and not holds(length)]


@torch.no_grad()
def check_graph(program: ExportedProgram, form: Form, source: Source) -> None:
    doubtful = doubtful_lengths(program, form, source.positions)
    if doubtful and doubtful[-1] > LONGEST_TRY:
        raise UnfitError(f"its graph may not hold for rows of {doubtful[-1]} tokens")
    graph = program.module(check_guards=False)
    for lengths in ([2], [3, 16], *([length, 2] for length in doubtful[:1] + doubtful[-1:])):
        inputs = form.inputs(probe_for(source, lengths))
        torch.manual_seed(0)
        expected = form(*inputs)
        torch.manual_seed(0)
        if not is_close(graph(*inputs), expected):
            raise UnfitError(f"its graph gives another result for rows of {lengths} tokens")


def probe_for(source: Source, lengths: list[int]) -> Probe:
    return Probe.of([min(length, source.positions) for length in lengths], source.vocab_size)


def trace(form: Form, source: Source, training: bool) -> ExportedProgram:
    model = form.whole.train(training)
    # Tracing takes a size of 1 for a constant, so a model that scans its rows in chunks has to meet several.
    chunk = max(getattr(model.config, key, None) or 4 for key in ("chunk_size", "mamba_chunk_size"))
    inputs = form.inputs(probe_for(source, [6 * chunk + 5, 4, 7]))
    shapes = tuple([Dim.DYNAMIC] * each.dim() for each in inputs)
    with float32_regions_kept(model), no_lots_for_layers(model):
        program = torch.export.export(form, inputs, dynamic_shapes=shapes, strict=False)
        check_operators(program)
        check_ranges(program, source.positions)
        check_graph(program, form, source)
    program._guards_code = []  # tt::Exported would refuse the lengths that have just been found to work.
    return program
