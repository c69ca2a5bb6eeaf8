"""The operators of tt::Profile against torch.profiler, on the same TorchScript modules and batches."""

import json
import os
import statistics
import subprocess
import sys
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

BATCHES = 48
ROUNDS = 5  # The two sides take turns, as the machine's speed drifts.
# One thread, and a heap that keeps its pages: the two processes would else differ in their page faults.
ALIKE = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)))

    def forward(self, x):
        return self.layers(x).square().mean()


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU())

    def forward(self, x):
        x = self.stem(x)
        return (x + self.block(x)).square().mean()


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(128, 128, 2)
        self.head = nn.Linear(128, 1000)

    def forward(self, x):
        return self.head(self.lstm(x)[0]).log_softmax(-1).mean()


def outermost(events, names):
    for event in events:
        if event.name in names:
            yield event
        else:
            yield from outermost(event.cpu_children, names)


def profile_in_python(script, batches, names):
    """Each operator's calls and seconds in a step. A call's time is its median over the steps."""
    model = torch.jit.load(script)
    torch.ones(2**27)  # The events pile up on the heap. With its pages touched, they cause no faults in operators.
    steps = []
    for batch in load_file(batches).values():
        model.zero_grad()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            model(batch).backward()
        steps.append(list(outermost((event for event in profile.events() if not event.cpu_parent), names)))
    calls, seconds = Counter(), Counter()
    for same_call in zip(*steps[4:], strict=True):
        calls[same_call[0].name] += 1
        seconds[same_call[0].name] += statistics.median(event.cpu_time_total for event in same_call) / 1e6
    return calls, seconds


def output_of(*command):
    return json.loads(subprocess.run(command, env=os.environ | ALIKE, check=True, capture_output=True).stdout)


def differences_in_points(ours, theirs):
    return {name: 100 * (ours[name] / sum(ours.values()) - theirs.get(name, 0) / sum(theirs.values())) for name in ours}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("module", "shape", "layer", "flops"),
    [
        (Transformer, (4, 64, 128), "layers.1.linear2", 3 * 2 * 256 * 512 * 128),
        (ResNet, (8, 3, 32, 32), "block.0", 3 * 2 * (8 * 16 * 16) * (32 * 32 * 9)),
        (Lstm, (32, 16, 128), "head", 3 * 2 * 512 * 128 * 1000),
    ],
)
def test_the_shares_of_operators_are_those_of_torch_profiler(program, tmp_path, module, shape, layer, flops):
    torch.manual_seed(0)
    script, batches = tmp_path / "model.pt", tmp_path / "batches.safetensors"
    torch.jit.trace(module(), torch.randn(shape), check_trace=False).save(script)
    save_file({f"{index:02}": torch.randn(shape) for index in range(BATCHES)}, batches)

    rounds = []
    for _ in range(ROUNDS):
        output = output_of(program("train_script"), script, batches, "profile")
        ours = {row["name"]: row for row in output["profile"]["operators"] if row["module"] != "(optimizer)"}
        calls, seconds = output_of(sys.executable, __file__, script, batches, *ours)
        rounds.append(differences_in_points({name: row["seconds"] for name, row in ours.items()}, seconds))

    points = {name: statistics.median(each[name] for each in rounds if name in each) for name in ours}
    print(f"{module.__name__}: shares differ by at most {max(map(abs, points.values())):.1f} points")
    assert max(map(abs, points.values())) <= 5, points
    for name in (name for name, row in ours.items() if row["flops"] > 0):
        assert ours[name]["calls"] / output["global_step"] == pytest.approx(calls[name]), name
    modules = {row["name"]: row for row in output["profile"]["modules"]}
    assert modules[layer]["flops"] / output["global_step"] == pytest.approx(flops)


if __name__ == "__main__":
    print(json.dumps(profile_in_python(sys.argv[1], sys.argv[2], set(sys.argv[3:]))))
