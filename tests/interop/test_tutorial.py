"""Each stage of docs/tutorial.md builds, runs, and does what the page says."""

import json
import re
import signal
import subprocess

import pytest
from tutorial_stages import blocks_in, follow, read_stages

LOOP_FINDING = "A loop calls tiny operators"


@pytest.fixture(scope="module")
def page(source_dir):
    return (source_dir / "docs/tutorial.md").read_text()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tutorial")


@pytest.fixture(scope="module")
def stages(page, build_dir, folder):
    stages = read_stages(page)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")  # On a busy machine, threads wait for each other in every operator.
        follow(stages, build_dir.resolve(), folder)
    return stages


def printed_by(stage):
    return stage.commands[0].printed


def numbers_after(label, text):
    return [float(number) for number in re.findall(rf"{label} +([\d.]+)", text)]


def output_of(folder, run):
    return json.loads((folder / "runs" / run / "train_output.json").read_text())


def loops_in(output):
    return [pattern for pattern in output["profile"]["patterns"] if pattern["name"] == "tiny_operators"]


def test_the_last_stage_is_the_example(page, source_dir):
    stages = read_stages(page)
    assert list(stages) == [1, 2, 3, 4, 5, 6, 7]
    assert stages[7].source == (source_dir / "examples/tutorial.cpp").read_text()


def test_the_readers_project_configures(page, source_dir, tmp_path):
    """./run compat builds such a project to the end."""
    (tmp_path / "torchtally").symlink_to(source_dir)
    (tmp_path / "CMakeLists.txt").write_text(dict(blocks_in(page))["cmake"])
    first = read_stages(page)[1]
    (tmp_path / "train.cpp").write_text(first.source)
    configure = first.commands[0].script.splitlines()[0]
    subprocess.run([*configure.split(), "-GNinja"], cwd=tmp_path, check=True)
    subprocess.run(["ninja", "-n", "train"], cwd=tmp_path / "build", check=True)


def test_only_the_crash_fails(stages):
    failed = [(each.script, each.status) for stage in stages.values() for each in stage.commands if each.status != 0]
    assert failed == [(stages[5].commands[0].script, 128 + signal.SIGKILL)]


@pytest.mark.parametrize(("number", "index"), [(2, 0), (3, 0), (4, 0), (5, 2)])
def test_the_page_shows_what_is_printed_but_for_the_numbers(stages, number, index):
    command = stages[number].commands[index]
    assert re.sub(r"[\d.]+", "0", command.printed) == re.sub(r"[\d.]+", "0", command.shown)


@pytest.mark.parametrize("number", [1, 6, 7])
def test_the_keys_on_the_page_are_printed(stages, number):
    command = stages[number].commands[0]
    shown, printed = (set(re.findall(r"^(\w+)  ", text, re.MULTILINE)) for text in (command.shown, command.printed))
    assert {"global_step", "training_loss", "train_samples_per_second"} <= shown
    assert shown - {"steady_samples_per_second"} <= printed  # A run on a busy machine may never settle.
    assert numbers_after("global_step", command.printed) == [400]


def test_the_loss_falls_and_watching_does_not_change_it(stages):
    losses = numbers_after(": loss", printed_by(stages[2]))
    assert len(losses) == 4
    assert losses == sorted(set(losses), reverse=True)
    means = [numbers_after("mean loss", printed_by(stages[number])) for number in (2, 3, 4, 6)]
    assert means == [[pytest.approx(sum(losses) / 4, abs=1e-4)]] * 4
    assert means == [means[0]] * 4


def test_the_callback_logs_a_maximum_for_each_window(stages):
    gradients = numbers_after("largest gradient", printed_by(stages[3]))
    assert len(set(gradients)) == 4
    assert min(gradients) > 0


@pytest.mark.parametrize("number", [4, 7])
def test_the_model_learns_the_spirals(stages, number):
    accuracies = numbers_after(": accuracy", printed_by(stages[number]))
    assert len(accuracies) == 2
    assert 0.95 < accuracies[-1] < 1


def test_the_killed_run_resumes_to_the_same_bits(stages, folder):
    _, listing, resume, checksums = (command.printed for command in stages[5].commands)
    assert "metrics.jsonl" in listing.split()
    assert "train_output.json" not in listing.split()
    # On a busy machine, the kill may come before the background write of step 200 has ended.
    newest = max(int(step) for step in re.findall(r"^checkpoint-(\d+)$", listing, re.MULTILINE))
    assert newest in (100, 200)
    assert numbers_after("resumed after step", resume) == [newest]
    assert resume.partition("mean loss")[2] == printed_by(stages[4]).partition("mean loss")[2]
    killed, unbroken = (line.split()[0] for line in checksums.splitlines())
    assert killed == unbroken


def test_the_profile_names_the_loop(stages, folder):
    output = output_of(folder, "slow")
    assert [(loop["module"], loop["calls"]) for loop in loops_in(output)] == [("nearness", 384)]
    findings = {finding["title"]: finding for finding in output["findings"]}
    if LOOP_FINDING not in findings and any(each["kind"] == "cpu_contention" for each in findings.values()):
        pytest.skip("other programs took so much of the CPU that the loop was a small part of a step")
    assert findings[LOOP_FINDING]["kind"] == "framework_bound"
    command = stages[6].commands[0]
    for text in (command.shown, command.printed):
        for words in (LOOP_FINDING, "Its 384 calls", "in nearness", "Replace the loop with operators on whole tensors"):
            assert words in " ".join(text.split())


def test_the_fix_removes_the_loop_and_keeps_the_function(stages, folder):
    slow, fast = output_of(folder, "slow"), output_of(folder, "fast")
    assert loops_in(fast) == []
    assert LOOP_FINDING not in printed_by(stages[7]) + stages[7].commands[0].shown
    assert fast["training_loss"] == pytest.approx(slow["training_loss"], rel=1e-3)
