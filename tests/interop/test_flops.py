"""Counted FLOPs against PyTorch's FlopCounterMode, on the same modules and batches. GPT-2 is in test_finetune.py."""

import json
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(12, 40), nn.GELU(), nn.Linear(40, 3))

    def forward(self, x):
        return self.layers(x).square().mean()


class ResNetBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(
            nn.Conv2d(6, 16, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
        )
        self.shortcut = nn.Conv2d(6, 16, 1, stride=2)

    def forward(self, x):
        return (self.main(x) + self.shortcut(x)).relu().mean()


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(12, 20, num_layers=2, bidirectional=True, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0].square().mean()


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(12, 3 * 16)

    def forward(self, x):
        query, key, value = self.project(x).chunk(3, dim=-1)
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True).square().mean()


class MixtureOfExperts(nn.Module):
    """Each token goes to the experts that score it above a threshold, so the work depends on the values."""

    def __init__(self):
        super().__init__()
        self.router = nn.Linear(12, 4)
        self.experts = nn.ModuleList(nn.Sequential(nn.Linear(12, 8 * n), nn.Linear(8 * n, 12)) for n in range(1, 5))

    def forward(self, x):
        scores = self.router(x).softmax(-1)
        total = scores.sum()
        for number, expert in enumerate(self.experts):
            chosen = scores[:, number] > 0.25
            total = total + (expert(x[chosen]) * scores[chosen, number : number + 1]).sum()
        return total


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (Mlp, [(8, 12), (5, 12), (2, 3, 12)]),
        (ResNetBlock, [(2, 6, 9, 9), (3, 6, 12, 7)]),
        (Lstm, [(3, 7, 12), (2, 11, 12)]),
        (Attention, [(2, 3, 9, 12), (1, 3, 17, 12)]),
        (MixtureOfExperts, [(32, 12)] * 4),
    ],
)
def test_counts_equal_flop_counter_mode(program, tmp_path, monkeypatch, make, shapes):
    torch.manual_seed(0)
    model = make()
    batches = {str(number): torch.randn(shape) for number, shape in enumerate(shapes)}
    torch.jit.script(model).save(str(tmp_path / "model.pt"))
    save_file(batches, tmp_path / "batches.safetensors")

    # FlopCounterMode does not see into the CPU's fused LSTM and attention, so it gets their plain forms.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as peer:
        for batch in batches.values():
            model(batch).backward()

    command = [program("train_script"), tmp_path / "model.pt", tmp_path / "batches.safetensors"]
    ours = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["metrics"]
    assert peer.get_total_flops() > 0
    assert ours["total_flops"] == peer.get_total_flops()
