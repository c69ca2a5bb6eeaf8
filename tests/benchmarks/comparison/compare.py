"""./run bench: torchtally against a loop by hand and Python's trainers. docs/performance.md has the method.

Each contender is a process of its own that trains only in its turn. A slow spell of the machine thus meets all alike.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil
from workloads import WORKLOADS, Workload, write

TITLES = {
    "plain": "Plain LibTorch loop",
    "stock": "Trainer, stock AdamW",
    "tuned": "Trainer, tuned",
    "hugging-face": "Hugging Face Trainer",
    "lightning": "Lightning",
    "compiled": "A loop with torch.compile",
    "peak": "The hardware's peak",
}
PEERS = ("hugging-face", "lightning", "compiled")
WARM_UP_TURNS = 2
# OpenMP's threads spin for 0.2 s after their last work, on the cores that the next contender needs.
PAUSE_SECONDS = 0.22


class Contender:
    def __init__(self, name: str, folder: Path, processes: ExitStack):
        program = [Path(os.environ["TORCHTALLY_BUILD"]) / "tests/bin/contenders"]
        if name in PEERS:
            program = [sys.executable, Path(__file__).with_name("peers.py")]
        self.name = name
        self.turns: list[dict] = []
        self.process = processes.enter_context(
            subprocess.Popen([*program, name, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        )

    def report(self) -> dict:
        if not (line := self.process.stdout.readline()):
            sys.exit(f"bench: {self.name} ended early, with status {self.process.wait()}")
        return json.loads(line)

    def take_turn(self):
        time.sleep(PAUSE_SECONDS)
        self.process.stdin.write(b"\n")
        status = Path(f"/proc/{self.process.pid}/status")
        self.turns.append(self.report() | {"peak_gib": int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**20})


def race(workload: Workload, options) -> dict[str, list[dict]]:
    """Each contender's turns, the warm-up included."""
    names = [name for name in options.contenders if not (workload.chat and name in ("plain", "stock"))]
    if not names:
        sys.exit("bench: the plain loop and the stock Trainer have no model for chat rows; name other --contenders")
    needed = workload.gib * len(set(names) - {"peak"})
    if needed > (available := psutil.virtual_memory().available / 2**30):
        sys.exit(f"bench: this needs about {needed:.0f} GiB and {available:.0f} are free; name fewer --contenders")
    turns = WARM_UP_TURNS + options.rounds
    with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
        write(workload, Path(folder), turns, options.dropout)
        contenders = [Contender(name, Path(folder), processes) for name in names]
        ready = {contender.name: contender.report() for contender in contenders}
        setups = {name: f"torch {report['torch']}, {report['threads']} threads" for name, report in ready.items()}
        if len(set(setups.values())) > 1:
            sys.exit(f"bench: the contenders are not alike: {setups}")
        print(f"\n{workload.title}: {setups[contenders[0].name]}, {options.rounds} rounds\n", flush=True)
        for turn in range(turns):
            for contender in contenders[:: -1 if turn % 2 else 1]:
                contender.take_turn()
    return {contender.name: contender.turns for contender in contenders}


def check_same_training(results: dict[str, list[dict]], tolerance: float):
    losses = {name: turns[WARM_UP_TURNS - 1]["loss"] for name, turns in results.items() if name != "peak"}
    if not all(math.isclose(loss, median(losses.values()), rel_tol=tolerance) for loss in losses.values()):
        sys.exit(f"bench: the contenders do not train alike; their losses after the warm-up are {losses}")


def spread(values, digits: int) -> str:
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def print_table(workload: Workload, results: dict[str, list[dict]]):
    """A ratio is taken within each round. The peak's row is the rate at which it would do the tuned Trainer's FLOPs."""
    timed = {name: turns[WARM_UP_TURNS:] for name, turns in results.items()}
    seconds = {name: [turn["seconds"] for turn in turns] for name, turns in timed.items() if name != "peak"}
    peaks = [turn["flops_per_second"] for turn in timed.get("peak", [])]
    if peaks and "tuned" in timed:
        flops = timed["tuned"][-1]["flops_per_sample"] * workload.samples_in_a_turn
        seconds["peak"] = [flops / peak for peak in peaks]
    fastest_peer = min(
        (name for name in PEERS if name in seconds), key=lambda name: median(seconds[name]), default=None
    )

    def speed_over(other, name):
        return (
            spread([a / b for a, b in zip(seconds[other], seconds[name], strict=True)], 2) if other in seconds else ""
        )

    rows = [["", f"{workload.unit}/s", "Over the plain loop", "Over the fastest peer", "Peak GiB", "Over HF's", "Loss"]]
    for name, times in seconds.items():
        row = [TITLES[name], spread([workload.units_in_a_turn / each for each in times], 0)]
        row += [speed_over("plain", name), speed_over(fastest_peer, name), "", "", ""]
        if name != "peak":
            last = timed[name][-1]
            share = f"{last['peak_gib'] / timed['hugging-face'][-1]['peak_gib']:.2f}" if "hugging-face" in timed else ""
            row[4:] = [f"{last['peak_gib']:.2f}", share, f"{last['loss']:.4f}"]
        rows.append(row)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    if peaks:
        print(f"\nThe peak: {spread([peak / 1e9 for peak in peaks], 0)} GFLOP/s")


def parse_options():
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", choices=WORKLOADS, help="by default, all")
    parser.add_argument("--contenders", nargs="+", choices=TITLES, default=list(TITLES), help="by default, all")
    parser.add_argument("--rounds", type=int, default=7, help="timed turns for each contender (default: 7)")
    parser.add_argument("--dropout", type=float, default=0.1, help="of each GPT-2 (default: 0.1, as published)")
    options = parser.parse_args()
    if options.rounds < 1 or not 0 <= options.dropout < 1:
        parser.error("expected at least one round, and a dropout from 0 to below 1")
    options.contenders = [name for name in TITLES if name in options.contenders]
    return options


def main():
    options = parse_options()
    for name in options.workloads or WORKLOADS:
        workload = WORKLOADS[name]
        results = race(workload, options)
        print_table(workload, results)
        # With dropout, each draws masks of its own.
        has_dropout = options.dropout > 0 and workload.model != "mlp" and not workload.chat
        check_same_training(results, 0.1 if has_dropout else 1e-3)


if __name__ == "__main__":
    main()
