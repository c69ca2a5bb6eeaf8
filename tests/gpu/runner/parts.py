"""The parts, in their order."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from finetuning import check_exported, check_fixture, check_lora, check_sigterm
from job import Job
from racing import Race


def run_native(job: Job) -> None:
    job.run(job.native_command(job.report.part), job.with_libraries())


def check_peak(job: Job) -> None:
    """Only a new process has kernels to load."""
    for _ in range(1 if job.host.is_small else 5):
        run_native(job)


def check_ranks(job: Job) -> None:
    if job.host.gpus < 2:
        job.report.skipped("there are not two GPUs")
        return
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "--no-python"]
    job.run([*torchrun, *job.native_command("ranks")], job.with_libraries())


@dataclass(frozen=True)
class Part:
    name: str
    # A second name, which it shares with others.
    group: str
    # Its share of the ten minutes.
    seconds: int
    run: Callable[[Job], None] = run_native
    needs_gpu: bool = False
    needs_finetune: bool = False


def gpt2(name: str, seconds: int, race: Race) -> Part:
    return Part(name, "gpt2", seconds, race.run_finetune, needs_finetune=True)


# The first process reads LibTorch's libraries from the disk.
SECONDS_TO_START = 30
AT_8, AT_32 = Race("bf16", 8, 20), Race("bf16", 32, 8)
PARTS = [
    Part("events", "instruments", 10, needs_gpu=True),
    Part("allocator", "instruments", 5, needs_gpu=True),
    Part("nvml", "instruments", 10, needs_gpu=True),
    Part("flops", "instruments", 10),
    Part("nccl", "instruments", 10, needs_gpu=True),
    Part("fixture", "values", 15, check_fixture, needs_finetune=True),
    Part("lora", "values", 15, check_lora, needs_finetune=True),
    Part("exported", "values", 20, check_exported, needs_finetune=True),
    Part("adamw", "values", 8),
    Part("infinity", "values", 8),
    Part("resume", "values", 10),
    Part("prefetch", "values", 8),
    Part("loss", "values", 15),
    Part("recompute", "values", 8),
    Part("quiet", "corners", 15, needs_gpu=True),
    gpt2("gpt2-bf16-8", 20, AT_8),
    gpt2("gpt2-bf16-32", 20, AT_32),
    Part("hugging-face-8", "hugging-face", 55, AT_8.run_hugging_face),
    Part("hugging-face-32", "hugging-face", 40, AT_32.run_hugging_face),
    gpt2("gpt2-tf32-8", 15, Race("tf32", 8, 8)),
    gpt2("gpt2-tf32-32", 18, Race("tf32", 32, 3)),
    gpt2("gpt2-fp32-8", 16, Race("fp32", 8, 4)),
    gpt2("gpt2-fp32-32", 22, Race("fp32", 32, 3)),
    gpt2("gpt2-uneven", 20, Race("bf16", 8, 20, is_uneven=True)),
    Part("attention", "speeds", 25, needs_gpu=True),
    Part("peak", "speeds", 20, check_peak, needs_gpu=True),
    Part("mlp", "speeds", 15),
    Part("sustained", "speeds", 28, needs_gpu=True),
    Part("lstm", "corners", 8, needs_gpu=True),
    Part("graph", "corners", 6, needs_gpu=True),
    Part("out-of-memory", "corners", 6),
    Part("sigterm", "corners", 14, check_sigterm, needs_finetune=True),
    Part("ranks", "corners", 20, check_ranks, needs_gpu=True),
]
