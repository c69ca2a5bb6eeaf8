"""Models that torch.export wrote train in tt::Exported as they do in eager Python, and bad files are refused."""

import os
import re
import subprocess
import sys

import exported_architectures
import exported_case
import exported_features
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

CASES = exported_case.cases_in(exported_architectures) + exported_case.cases_in(exported_features)
INPUT_ERROR = 3


@pytest.fixture(autouse=True)
def one_thread():
    """As in the peer, so that both add up in the same order."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def peer(program, tmp_path):
    def run(file, batches, *flags):
        save_file(batches, tmp_path / "batches.safetensors")
        command = [program("exported_peer"), file, tmp_path / "batches.safetensors", tmp_path, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return run


def export_to(folder, case):
    python = os.environ.get("TORCHTALLY_EXPORTING_PYTHON")
    if not python:
        exported_case.save(case, folder)
    elif case.needs:
        pytest.skip(f"TORCHTALLY_EXPORTING_PYTHON is set, and this model needs {case.needs}")
    else:
        subprocess.run([python, exported_case.__file__, folder, case.__module__, case.__name__], check=True)
    return folder / f"{case.__name__}.pt2"


def losses_in(results):
    return [results[f"output.{step}.0"].item() for step in range(10)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_ten_steps_and_an_evaluation_are_as_in_eager_python(case, peer, tmp_path):
    file = export_to(tmp_path, case)
    flags = ["--eval-file", file.with_suffix(".eval.pt2")] if case.eval_mode == "file" else []
    flags += ["--hook", case.hooked] if case.hooked else []
    batches, expected, state = exported_case.train(exported_case.make(case))

    result = peer(file, batches, *flags)
    assert result.returncode == 0, result.stderr
    results = load_file(tmp_path / "results.safetensors")
    assert losses_in(results) == pytest.approx(losses_in(expected), rel=0, abs=1e-6)

    with safe_open(tmp_path / "results.safetensors", "pt") as opened:
        refusal = opened.metadata()["eval_refusal"]
    if case.eval_mode == "refused":
        assert "eval_file" in refusal
        expected = {name: tensor for name, tensor in expected.items() if not name.startswith("eval.")}
    else:
        assert refusal == ""
    torch.testing.assert_close(results, expected)

    fresh = exported_case.make(case)
    fresh.load_state_dict(load_file(tmp_path / "weights.safetensors"), strict=True)
    torch.testing.assert_close(dict(fresh.state_dict()), state)


@pytest.fixture
def refusal(peer):
    def message(file, batches=None, *flags):
        result = peer(file, batches or {"0.0": torch.ones(2, 8)}, *flags)
        assert result.returncode == INPUT_ERROR, result.stderr
        return result.stderr

    return message


class Calls(nn.Linear):
    def __init__(self, function):
        super().__init__(8, 8)
        self.function = function

    def forward(self, features):
        return self.function(super().forward(features))


@pytest.fixture
def saved(tmp_path):
    def save(model, name="model.pt2"):
        torch.export.save(torch.export.export(model, (torch.ones(2, 8),)), tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_refused(refusal, tmp_path):
    torch.jit.trace(nn.Linear(8, 8), torch.ones(2, 8)).save(tmp_path / "model.pt2")
    assert "TorchScript" in refusal(tmp_path / "model.pt2")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_of_torch_save_is_refused(refusal, tmp_path, zipped):
    torch.save(nn.Linear(8, 8), tmp_path / "model.pt2", _use_new_zipfile_serialization=zipped)
    assert "torch.export.save" in refusal(tmp_path / "model.pt2")


def test_a_file_that_is_cut_off_is_refused(refusal, saved):
    file = saved(Calls(torch.sum))
    content = file.read_bytes()
    for size in (0, len(content) // 2, len(content) - 1):
        file.write_bytes(content[:size])
        assert file.name in refusal(file)


def test_every_operator_that_only_python_has_is_named(refusal, saved):
    def define(name):
        operator = torch.library.custom_op(
            f"only_python::{name}", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        operator.register_fake(torch.empty_like)
        return operator

    outer, in_region, in_branch = map(define, ["outer", "in_region", "in_branch"])

    def function(x):
        with torch.no_grad():
            y = in_region(x)
        return torch.cond(y.sum() > 0, lambda x: in_branch(x), lambda x: x.sin(), (outer(x),))

    message = refusal(saved(Calls(function)))
    for name in ("outer", "in_region", "in_branch"):
        assert name in message


def test_an_operator_that_reaches_a_file_is_not_called(refusal, saved, tmp_path):
    mapped = tmp_path / "mapped"
    library = torch.library.Library("aten", "IMPL")  # Export needs the shape of its result.
    library.impl("from_file", lambda *_, **__: torch.empty(8, device="meta"), "Meta")
    file = saved(Calls(lambda x: (x + torch.from_file(str(mapped), shared=True, size=8)).sum()))
    assert "from_file" in refusal(file)
    assert not mapped.exists()


def test_a_pickled_weight_is_refused_by_name(refusal, saved):
    model = Calls(torch.sum)
    model.bias = nn.Parameter(TwoTensor(torch.ones(8), torch.ones(8)))
    message = refusal(saved(model))
    assert "bias" in message
    assert "pickle" in message


@pytest.mark.parametrize(
    "features", [torch.ones(3, 8), torch.ones(2, 8, 1), torch.ones(2, 8).double()], ids=["size", "rank", "type"]
)
def test_a_wrong_input_is_refused_by_name(refusal, saved, features):
    assert "features" in refusal(saved(Calls(torch.sum)), {"0.0": features})


def test_sizes_that_break_what_was_declared_are_refused_by_name(refusal, tmp_path):
    file = export_to(tmp_path, exported_features.DerivedSizes)
    longer, x, doubled = exported_features.DerivedSizes().inputs(4, 6)
    too_many = exported_features.DerivedSizes().inputs(10, 6)
    assert "doubled" in refusal(file, exported_case.numbered(0, [longer, x, doubled[1:]]))
    assert "doubled" in refusal(file, exported_case.numbered(0, [longer, x]))
    assert "longer" in refusal(file, exported_case.numbered(0, too_many))


def test_a_branch_on_a_size_that_was_not_exported_is_refused(refusal, peer, tmp_path):
    model = Calls(lambda x: x.sum() if x.shape[0] % 2 == 0 else x.mean())
    program = torch.export.export(model, (torch.ones(4, 8),), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, tmp_path / "model.pt2")
    assert peer(tmp_path / "model.pt2", {"0.0": torch.ones(6, 8)}).returncode == 0
    assert "features" in refusal(tmp_path / "model.pt2", {"0.0": torch.ones(5, 8)})


def test_a_hook_that_would_miss_a_call_in_a_branch_is_refused(refusal, tmp_path):
    message = refusal(export_to(tmp_path, exported_features.Cond), None, "--hook", "first")
    assert "'first'" in message
    assert "cond" in message


def test_a_decomposed_change_of_a_trained_weight_is_refused(refusal, tmp_path):
    program = torch.export.export(nn.Embedding(4, 8, max_norm=1.0), (torch.tensor([1, 2]),))
    torch.export.save(program.run_decompositions(), tmp_path / "model.pt2")
    message = refusal(tmp_path / "model.pt2")
    assert "'weight'" in message
    assert "run_decompositions" in message


def test_the_example_learns_what_its_python_exported(program, source_dir, tmp_path):
    subprocess.run([sys.executable, source_dir / "examples/exported.py"], cwd=tmp_path, check=True)
    printed = subprocess.run([program("exported")], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert re.search(r"global_step +150 +completed", printed)

    model = nn.TransformerEncoderLayer(64, 4, 256, batch_first=True).eval()
    model.load_state_dict(load_file(tmp_path / "trained.safetensors"), strict=True)
    x = torch.randn(64, 16, 64)
    assert (model(x) - x.roll(1, -1)).square().mean() < 0.5  # Twice as good as any answer that ignores x.
