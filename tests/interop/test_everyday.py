"""ClassificationMetrics against scikit-learn, and Ema and ReduceOnPlateau against PyTorch."""

import json
import math
import subprocess

import pytest
import torch
from safetensors.torch import save_file
from sklearn import metrics
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn


@pytest.fixture
def ours(program, tmp_path):
    torch.manual_seed(0)

    def run(mode, tensors, **options):
        save_file(tensors, tmp_path / "input.safetensors")
        command = [program("everyday_peer"), mode, tmp_path / "input.safetensors", json.dumps(options)]
        return json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)

    return run


@pytest.mark.parametrize(
    ("classes", "twist"),
    [
        (2, "none"),
        (2, "ties"),
        (2, "never predicted"),
        (5, "none"),
        (5, "ties"),
        (5, "never predicted"),
        (5, "never a label"),
        (5, "never occurs"),
        (1200, "never occurs"),
    ],
)
def test_the_metrics_equal_scikit_learns(ours, classes, twist):
    last = classes - 1
    labels = torch.randint(last if twist in ("never a label", "never occurs") else classes, (1000,))
    logits = torch.randn(1000, classes) + 2 * torch.nn.functional.one_hot(labels, classes)
    if twist == "ties":
        logits = logits.round()
    if twist in ("never predicted", "never occurs"):
        logits[:, last] -= 20
    figures = ours("metrics", {"logits": logits, "labels": labels})

    predictions = logits.argmax(1)
    scores = logits.double().softmax(1)
    average = "binary" if classes == 2 else "macro"
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predictions, average=average, zero_division=0
    )
    if classes == 2:
        area = metrics.roc_auc_score(labels, scores[:, 1])
    else:  # scikit-learn has no area for a class that is no label, so it gets only the others.
        present = labels.unique()
        area = metrics.roc_auc_score(labels[:, None] == present, scores[:, present], average="macro")
    if len(labels.unique()) == classes > 2:
        assert area == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    expected = {
        "eval_accuracy": metrics.accuracy_score(labels, predictions),
        "eval_precision": precision,
        "eval_recall": recall,
        "eval_f1": f1,
        "eval_roc_auc": area,
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("decay", [0.0, 0.9, 0.999])
def test_ema_equals_averaged_model(ours, decay):
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))
    batches = torch.randn(30, 8, 4)
    result = ours("ema", {**dict(model.named_parameters()), "batches": batches}, decay=decay)

    averaged = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(decay))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in batches:
        optimizer.zero_grad()
        (model(batch) - batch[:, 1:]).square().mean().backward()
        optimizer.step()
        averaged.update_parameters(model)
    expected = dict(averaged.module.named_parameters())
    expected["predicted"] = averaged.eval()(batches.flatten(0, 1))
    assert result.keys() == expected.keys()
    for name, tensor in expected.items():
        torch.testing.assert_close(torch.tensor(result[name]), tensor.flatten())


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"factor": 0.5, "patience": 0},
        {"factor": 0.7, "patience": 2, "threshold": 0.05, "cooldown": 3, "min_lr": 1e-3},
    ],
)
def test_reduce_on_plateau_equals_pytorchs(ours, mode, options):
    values = (torch.randn(200, dtype=torch.double) - 0.05).cumsum(0) * (1 if mode == "min" else -1)
    values[[0, 50]] = math.nan
    rates = ours("plateau", {"values": values}, greater_is_better=mode == "max", **options)

    optimizer = torch.optim.SGD([{"params": [torch.ones(())], "lr": rate} for rate in (0.1, 1e-6)])
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, **options)
    expected = []
    for value in values:
        scheduler.step(value)
        expected += [group["lr"] for group in optimizer.param_groups]
    assert len(set(expected)) > 4
    assert rates == expected
