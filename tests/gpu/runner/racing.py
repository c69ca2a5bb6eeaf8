"""GPT-2 124M under finetune and under Hugging Face's Trainer, on the same rows and by the same clock."""

import json
import math
import os
import random
import sys
import zipfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from finetuning import finetune, records_in
from job import Host, Job
from report import Report

TARGET = 260_000
# A run logs this many times. The clock starts at the first record, so that it leaves out the warm-up.
RECORDS = 5
FULL = {"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12}
SMALL = {"vocab_size": 503, "n_positions": 16, "n_embd": 32, "n_layer": 1, "n_head": 2}


@dataclass(frozen=True)
class Race:
    precision: str
    rows: int
    steps_a_record: int
    is_uneven: bool = False

    def write(self, job: Job) -> list[list[int]]:
        """Writes a model's config.json, the rows and finetune's config.json. Gives the rows."""
        sizes = SMALL if job.host.is_small else FULL
        steps = 2 if job.host.is_small else self.steps_a_record
        draw = random.Random(0)
        tokens = range(0, sizes["vocab_size"], 100)  # So few that the loss soon falls.
        longest = sizes["n_positions"]
        count = self.rows * steps * (RECORDS if self.is_uneven else 1)
        lengths = [draw.randint(longest // 8, longest) if self.is_uneven else longest for _ in range(count)]
        rows = [draw.choices(tokens, k=length) for length in lengths]
        (job.folder / "rows.jsonl").write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
        (job.folder / "model").mkdir()
        (job.folder / "model/config.json").write_text(json.dumps({"model_type": "gpt2"} | sizes))
        config = {
            "model_name_or_path": "model",
            "from_scratch": True,
            "train_file": "rows.jsonl",
            "device": job.host.device,
            "shuffle": False,
            "per_device_train_batch_size": self.rows,
            "max_steps": RECORDS * steps,
            "logging_steps": steps,
            "max_grad_norm": 1,
            "lr_scheduler_type": "constant",
            "learning_rate": 1e-2 if job.host.is_small else 3e-4,
            "weight_decay": 0.01,
        }
        if self.precision != "fp32":
            config[self.precision] = True
        (job.folder / "config.json").write_text(json.dumps(config))
        return rows

    def conclude(self, job: Job, rows: list[list[int]], seconds: float, loss: float) -> None:
        """`seconds` are those from the first record to the last."""
        lengths = [len(row) for row in rows]
        tokens = sum(lengths[len(rows) // RECORDS :]) if self.is_uneven else sum(lengths) * (RECORDS - 1)
        job.report.figure("tokens/s", tokens / seconds)
        vocabulary = (SMALL if job.host.is_small else FULL)["vocab_size"]
        best, untrained = math.log(math.ceil(vocabulary / 100)), math.log(vocabulary)
        # Random rows can be learnt by heart only a little in so few steps.
        low, high = best - 1, untrained - 0.5
        job.report.value("the last loss, which must have fallen", loss, (low + high) / 2, (high - low) / 2)
        job.host.runs[job.report.part] = (tokens / seconds, loss)

    def run_finetune(self, job: Job) -> None:
        rows = self.write(job)
        folder = finetune(job, "run", job.folder / "config.json")
        records = records_in(folder, "train")
        self.conclude(job, rows, records[-1]["time"] - records[0]["time"], float(records[-1]["loss"]))
        output = json.loads((folder / "train_output.json").read_text(encoding="utf-8"))
        for key in ("mfu", "gpu_memory_peak_gib"):
            job.report.figure(key, output["metrics"].get(key))
        if job.host.gpus:
            precisions = output["metrics"].get("flops_precision")
            job.report.fact(f"its products ran in {precisions}", precisions == self.precision)
        if profile := output.get("profile"):
            shares = ", ".join(f"{row['name']} {row['share']:.0%}" for row in profile["waterfall"])
            job.report.computed("measured", "where the time went", shares, profile=profile)
            names = ", ".join(row["name"] for row in profile["operators"][:5])
            job.report.computed("measured", "the operators that lose most", names)
        titles = "; ".join(finding["title"] for finding in output.get("findings", []))
        job.report.computed("measured", "findings", titles or "none")

    def run_hugging_face(self, job: Job) -> None:
        variables = {"HF_HUB_OFFLINE": "1"}
        if not all(map(find_spec, ("transformers", "accelerate"))):
            if not (packages := unpacked_wheels(job.host)):
                job.report.skipped("this Python lacks transformers or accelerate, and none that fit it were carried")
                return
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
        rows = self.write(job)
        lines: list[dict[str, Any]] = []
        script = Path(__file__).with_name("hugging_face.py")
        job.run([sys.executable, script, "hugging-face", job.folder], variables, lines.append)
        job.report.fact(f"it trained with {lines[-1]['versions']}", len(lines) == RECORDS)
        self.conclude(job, rows, lines[-1]["time"] - lines[0]["time"], lines[-1]["loss"])
        job.report.figure("gpu_memory_peak_gib", lines[-1]["peak_gib"])


def unpacked_wheels(host: Host) -> Path | None:
    version = f"cp{sys.version_info.major}{sys.version_info.minor}"
    if not host.wheels or not any(host.wheels.glob(f"numpy-*-{version}-*.whl")):
        return None
    folder = host.scratch / "python packages"
    if not folder.exists():
        for wheel in host.wheels.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
    return folder


def judge_speeds(host: Host, report: Report) -> None:
    if ours := host.runs.get("gpt2-bf16-8"):
        if "H100" in host.name:
            report.target("GPT-2 in bf16 at batch 8, tokens/s", ours[0], TARGET)
        else:
            report.skipped(f"the target of {TARGET:,} tokens/s is for an H100")
    for rows in (8, 32):
        ours, theirs = host.runs.get(f"gpt2-bf16-{rows}"), host.runs.get(f"hugging-face-{rows}")
        if ours and theirs:
            what = f"speed over Hugging Face's Trainer at batch {rows}"
            if host.gpus:
                report.target(what, ours[0] / theirs[0], 1)
            else:
                report.figure(what, ours[0] / theirs[0])
            # Each side draws weights and dropout masks of its own.
            report.value(f"the last loss against that Trainer's at batch {rows}", ours[1], theirs[1], 0.1 * theirs[1])
        elif ours or theirs:
            report.skipped(f"the comparison with Hugging Face's Trainer at batch {rows} lacks one side")
