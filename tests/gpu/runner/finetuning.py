"""The parts that check what the finetune program trains."""

import json
import math
import signal
import time
from pathlib import Path
from typing import Any

from job import Command, Job

DATA = Path(__file__).resolve().parents[2] / "data"
FIXTURE = DATA / "finetune/config.json"
EXPORTED = DATA / "finetune_exported/model"
INTERRUPTED = 75
Records = list[dict[str, Any]]


def finetune_command(job: Job, name: str, config: Path, **keys: Any) -> Command:
    keys = {"device": job.host.device, "callbacks.progress": False, "callbacks.report": False} | keys
    settings = [f"{key}={json.dumps(value) if isinstance(value, bool) else value}" for key, value in keys.items()]
    return [job.host.programs / "finetune", "--config", config, "--output-dir", job.folder / name, "--set", *settings]


def records_in(folder: Path, kind: str) -> Records:
    records = map(json.loads, (folder / "metrics.jsonl").read_text(encoding="utf-8").splitlines())
    return [record for record in records if record["kind"] == kind]


def finetune(job: Job, name: str, config: Path = FIXTURE, **keys: Any) -> Path:
    job.run(finetune_command(job, name, config, **keys), job.with_libraries())
    return job.folder / name


def compare(job: Job, what: str, got: Records, expected: Records, key: str, margin: float) -> None:
    job.report.count(f"{what}, number of records", len(got), len(expected))
    pairs = [(float(ours[key]), float(theirs[key])) for ours, theirs in zip(got, expected, strict=False)]
    errors = [abs(ours / theirs - 1) if theirs else math.nan for ours, theirs in pairs]
    largest = max(errors) if errors and all(map(math.isfinite, errors)) else None
    job.report.value(f"{what}, largest relative error", largest, 0, margin)


def planted_fault(job: Job) -> dict[str, Any]:
    return {"learning_rate": 0.004} if job.host.plants_faults else {}


def check_fixture(job: Job) -> None:
    """The expected log is that of Hugging Face's Trainer on a CPU."""
    expected = json.loads(FIXTURE.with_name("expected.json").read_text(encoding="utf-8"))["log"]
    exact = records_in(finetune(job, "fp32", tf32=False, **planted_fault(job)), "train")
    compare(job, "fp32 losses against Hugging Face's", exact, expected, "loss", 1e-4)
    compare(job, "fp32 gradient norms against Hugging Face's", exact, expected, "grad_norm", 1e-3)
    rounded = records_in(finetune(job, "bf16", bf16=True, **planted_fault(job)), "train")
    compare(job, "bf16 losses against those", rounded, expected, "loss", 5e-3)


def check_lora(job: Job, **keys: Any) -> None:
    """With evaluation, a checkpoint and a resume."""
    keys |= {"lora.rank": 2, "max_steps": 6, "save_steps": 3, "eval_steps": 3}
    keys["validation_file"] = FIXTURE.with_name("train.jsonl")
    whole = finetune(job, "whole", **keys)
    resumed = finetune(job, "resumed", resume_from_checkpoint=whole / "checkpoint-3", **keys | planted_fault(job))
    for kind, key in (("train", "loss"), ("eval", "eval_loss")):
        got, expected = ([each for each in records_in(run, kind) if each["step"] > 3] for run in (resumed, whole))
        compare(job, f"{key} with LoRA after a resume, against the unbroken run", got, expected, key, 1e-5)
    job.report.fact("the merged model is saved", (resumed / "model/model.safetensors").exists())


def check_exported(job: Job) -> None:
    keys = {"model_name_or_path": EXPORTED, "max_steps": 6, "tf32": False}
    got = records_in(finetune(job, "device", **keys | planted_fault(job)), "train")
    expected = records_in(finetune(job, "cpu", device="cpu", **keys), "train")
    compare(job, "losses against the CPU's", got, expected, "loss", 1e-4)
    flops = [records_in(job.folder / name, "summary")[0].get("total_flops") for name in ("device", "cpu")]
    job.report.count("FLOPs against the CPU's", *flops)
    check_lora(job, model_name_or_path=EXPORTED)


def check_sigterm(job: Job) -> None:
    folder = job.folder / "run"
    metrics = folder / "metrics.jsonl"
    keys = {"lr_scheduler_type": "constant", "resume_from_checkpoint": True}
    command = finetune_command(job, "run", FIXTURE, max_steps=10**9, **keys)
    with job.started(command, job.with_libraries(), status=INTERRUPTED) as process:
        while process.poll() is None and not (metrics.exists() and metrics.stat().st_size > 0):
            time.sleep(min(0.05, job.seconds_left()))
        process.send_signal(signal.SIGTERM)
    step = records_in(folder, "summary")[-1]["step"]
    job.report.fact("SIGTERM leaves a checkpoint of the last step", (folder / f"checkpoint-{step}").is_dir())
    finetune(job, "run", FIXTURE, max_steps=step + 2, **keys)
    steps = [record["step"] for record in records_in(folder, "train")]
    job.report.fact("the resumed run has each step once", steps == list(range(1, step + 3)))
