"""The contender of ./run bench, on a folder that racing.py has written: hugging_face.py hugging-face FOLDER."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks/comparison"))
import peers


class Records:
    """Stands where ./run bench hands out turns. As in finetune's records, the loss is the mean since the last."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.losses: list[torch.Tensor] = []
        model.register_forward_hook(lambda _model, _inputs, output: self.losses.append(output.loss.detach()))

    def end(self, loss: torch.Tensor | None = None) -> None:
        if loss is None:
            return
        record: dict[str, Any] = {"kind": "record", "loss": torch.stack(self.losses).mean().item()}
        self.losses.clear()
        record["time"] = time.perf_counter()
        record["peak_gib"] = torch.cuda.max_memory_allocated() / 2**30 if loss.is_cuda else None
        record["versions"] = f"transformers {transformers.__version__} and torch {torch.__version__}"
        print("\n" + json.dumps(record), flush=True)


def main() -> None:
    folder = Path(sys.argv[2])
    config = json.loads((folder / "config.json").read_text())
    torch.manual_seed(0)
    with torch.device(config["device"]):  # Where the weights are drawn faster.
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config.from_pretrained(folder / "model"))
    model.save_pretrained(folder / "model")
    del model
    rows = torch.tensor([json.loads(line)["input_ids"] for line in (folder / "rows.jsonl").read_text().splitlines()])
    steps = enumerate(rows.split(config["per_device_train_batch_size"]))
    tensors = {f"{name}.{step}": ids.clone() for step, ids in steps for name in ("inputs", "labels")}
    save_file(tensors, folder / "batches.safetensors")

    model, batches = peers.load_workload(folder, config["max_steps"])
    # Its Trainer would wait for the device at each copy.
    batches = [{name: ids.to(config["device"]) for name, ids in batch.items()} for batch in batches]
    peers.train_with_hugging_face(model.to(config["device"]), batches, config, Records(model))


if __name__ == "__main__":
    main()
