"""./run gpu-check on a CPU, where its values mean something. tests/cuda rehearses it on a stand-in for the GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

RUNNER = Path(__file__).resolve().parents[1] / "gpu/runner/main.py"
PROGRAMS = Path(os.environ.get("TORCHTALLY_BUILD", RUNNER.parents[3] / "build")) / "bin"
VALUES = {"fixture", "lora", "exported", "adamw", "infinity", "resume", "prefetch", "loss", "recompute"}


def gpu_check(folder, *arguments, programs=PROGRAMS, time_factor=20):
    """The exit status, and each part's results."""
    command = [sys.executable, RUNNER, "--programs", programs, "--results", folder, "--time-factor", str(time_factor)]
    done = subprocess.run([*command, *arguments], env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=False)
    results = {}
    for line in map(json.loads, (folder / "results.jsonl").read_text().splitlines()):
        results.setdefault(line["part"], []).append(line)
    return done.returncode, results


def verdicts(lines):
    return [line["verdict"] for line in lines]


def fake_programs(folder, script, computes=True):
    """A gpu_check that finds a GPU, and then does what the cases of `script` say."""
    device = {"kind": "device", "name": "NVIDIA H100", "gpus": 1, "computes": computes, "versions": "a fake"}
    program = folder / "gpu_check"
    program.write_text(f"#!/bin/sh\ncase $1 in\ndevice) echo '{json.dumps(device)}';;\n{script}\nesac\n")
    program.chmod(0o755)
    return folder


def test_trained_values_pass_when_they_are_right(tmp_path):
    status, results = gpu_check(tmp_path, "--allow-cpu", "values", "flops")
    assert status == 0
    assert {part for part, lines in results.items() if set(verdicts(lines)) == {"ok"}} == VALUES | {"device", "flops"}


def test_each_part_with_trained_values_fails_when_they_are_wrong(tmp_path):
    status, results = gpu_check(tmp_path, "--allow-cpu", "values", "--plant-faults")
    assert status == 1
    wrong = {
        part for part, lines in results.items() for line in lines if line["verdict"] == "FAILED" and "margin" in line
    }
    assert wrong == VALUES


def test_gpt2_is_timed_beside_hugging_faces_trainer(tmp_path):
    status, results = gpu_check(tmp_path, "--allow-cpu", "gpt2-bf16-8", "hugging-face-8")
    assert status == 0
    ours, theirs = (results[part] for part in ("gpt2-bf16-8", "hugging-face-8"))
    ours, theirs = (next(line["got"] for line in lines if line.get("what") == "tokens/s") for lines in (ours, theirs))
    no_h100, ratio, losses = results["targets"]
    assert (no_h100["verdict"], ratio["got"], losses["verdict"]) == ("skipped", ours / theirs, "ok")


def test_a_part_that_crashes_or_hangs_costs_no_other(tmp_path):
    result = """echo '{"kind": "value", "what": "x", "got": 1, "expected": 1, "margin": 0}'"""
    script = f"adamw) {result}; echo its last words; kill -ABRT $$;;\nresume) {result}; sleep 600;;\nloss) {result};;"
    programs = fake_programs(tmp_path, script)
    status, results = gpu_check(tmp_path / "out", "adamw", "resume", "loss", programs=programs, time_factor=0.1)
    assert status == 1
    assert [verdicts(results[part]) for part in ("adamw", "resume", "loss")] == [["ok", "FAILED"]] * 2 + [["ok"]]
    assert "its last words" in results["adamw"][1]["text"]
    assert results["resume"][1]["text"] == "its time is up"


def test_a_device_that_computes_nothing_gives_no_figure_and_fails_unless_it_is_a_rehearsal(tmp_path):
    programs = fake_programs(tmp_path, """mlp) echo '{"kind": "figure", "what": "speed", "got": 4321}';;""", False)
    for arguments, expected in ((["--rehearse"], 0), ([], 1)):
        status, results = gpu_check(tmp_path / str(expected), "mlp", *arguments, programs=programs)
        assert status == expected
        assert results["mlp"] == [{"part": "mlp", "verdict": "rehearsed", "text": "speed"}]
        assert "mean nothing" in (tmp_path / str(expected) / "results.txt").read_text()


def test_without_a_gpu_it_refuses(tmp_path):
    status, results = gpu_check(tmp_path)
    assert status == 2
    assert "--allow-cpu" in results["device"][0]["text"]
