"""finetune as several processes over Gloo: under torchrun, started by hand, and across network namespaces."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import psutil
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def command(program, source_dir, build_dir):
    if not (build_dir / "torchtally_gloo").exists():
        pytest.skip("Gloo's headers were not found; on Debian, install libgloo-dev")

    def make(out, *settings):
        config = source_dir / "tests/data/finetune/config.json"
        settings = ("device=cpu", "gradient_accumulation_steps=1", *settings)
        return [program("finetune"), "--config", config, "--output-dir", out, *(f"--set={each}" for each in settings)]

    return make


@pytest.fixture
def start():
    """Starts one rank by hand, and kills what is left of it after the test."""
    with ExitStack() as ranks:

        def start_rank(words, rank, size, **variables):
            defaults = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            env = os.environ | defaults | variables | {"RANK": str(rank), "WORLD_SIZE": str(size)}
            process = ranks.enter_context(subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True))
            ranks.callback(process.kill)
            return process

        yield start_rank


def check_against_hugging_face(out, source_dir):
    expected = json.loads((source_dir / "tests/data/finetune/expected.json").read_text())
    *records, summary = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    for record, theirs in zip(records, expected["log"], strict=True):
        for key in ("step", "epoch", "loss", "grad_norm", "learning_rate"):
            assert record[key] == pytest.approx(theirs[key], rel=1e-4)
    assert (summary["world_size"], summary["num_input_tokens_seen"]) == (3, expected["num_input_tokens_seen"])


def test_three_ranks_under_torchrun(command, source_dir, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nproc-per-node=3"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*torchrun, *command(tmp_path / "out")], env=env, check=True, timeout=200)
    check_against_hugging_face(tmp_path / "out", source_dir)


NOTE_AND_RUN = 'echo "$TORCHELASTIC_RESTART_COUNT" >"restarts-$RANK"; exec "$@"'


def restarts_of_ranks(folder):
    return sorted(int(path.read_text()) for path in folder.glob("restarts-*"))


@pytest.fixture
def agent(tmp_path):
    """Starts one of two torchrun agents, whose ranks run a shell script with the program as "$@"."""
    port = free_port()
    with ExitStack() as agents:

        def start_agent(backend, node, ranks, script, words):
            torchrun = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2", "--max-restarts=2"]
            torchrun += [f"--nproc-per-node={ranks}", f"--rdzv-backend={backend}", f"--rdzv-endpoint=127.0.0.1:{port}"]
            torchrun += ["--local-addr=127.0.0.1", f"--node-rank={node}", f"--rdzv-conf=is_host={node == 0}"]
            env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
            process = subprocess.Popen([*torchrun, "sh", "-c", script, "sh", *words], env=env, cwd=tmp_path)
            agents.enter_context(process)
            agents.callback(process.terminate)  # Unlike a kill, this lets the agent end its ranks.
            return process

        yield start_agent


# With c10d, the other agent starts its ranks again but counts no restart. With static, its ranks go on waiting.
@pytest.mark.parametrize("backend", ["c10d", "static"])
@pytest.mark.parametrize("failing_node", [0, 1])
def test_ranks_meet_after_one_failed_before_it_joined(command, agent, source_dir, tmp_path, backend, failing_node):
    words = command(tmp_path / "out", "ddp_timeout=60")
    # The pause lets the other ranks leave keys in the store, among them the rank that this agent then ends.
    fail_once = f'if [ "$TORCHELASTIC_RESTART_COUNT/$LOCAL_RANK" = 0/0 ]; then sleep 3; exit 1; fi; {NOTE_AND_RUN}'
    agents = [
        agent(backend, failing_node, 2, fail_once, words),
        agent(backend, 1 - failing_node, 1, NOTE_AND_RUN, words),
    ]
    assert [each.wait(200) for each in agents] == [0, 0]
    assert restarts_of_ranks(tmp_path) == [0, 1, 1]
    check_against_hugging_face(tmp_path / "out", source_dir)


def test_ranks_meet_after_a_node_is_replaced(command, agent, tmp_path):
    settings = ("num_train_epochs=20", "save_steps=7", "resume_from_checkpoint=true", "ddp_timeout=60")
    words = command(tmp_path / "out", *settings)
    staying = agent("static", 0, 1, NOTE_AND_RUN, words)
    leaving = agent("static", 1, 1, NOTE_AND_RUN, words)
    while not (tmp_path / "out/checkpoint-7").exists():
        assert staying.poll() is None
        time.sleep(0.01)
    (rank,) = psutil.Process(leaving.pid).children()
    leaving.kill()
    rank.kill()
    replacement = agent("static", 1, 1, NOTE_AND_RUN, words)
    assert [staying.wait(200), replacement.wait(200)] == [0, 0]
    assert restarts_of_ranks(tmp_path) == [0, 1]
    assert json.loads((tmp_path / "out/train_output.json").read_text())["status"] == "finished"


def test_a_killed_rank_ends_the_others_and_the_restart_is_exact(command, start, tmp_path):
    def job(name):
        settings = ("num_train_epochs=20", "save_steps=7", "resume_from_checkpoint=true", "shuffle=true")
        port = free_port()
        return [start(command(tmp_path / name, *settings), rank, 3, MASTER_PORT=port) for rank in range(3)]

    assert [rank.wait(200) for rank in job("unbroken")] == [0, 0, 0]
    ranks = job("broken")
    while not (tmp_path / "broken/checkpoint-14").exists():
        assert ranks[0].poll() is None
        time.sleep(0.01)
    ranks[1].kill()
    assert [rank.wait(60) for rank in ranks] == [5, -signal.SIGKILL, 5]
    assert "cannot reach the others" in ranks[2].stderr.read()
    assert json.loads((tmp_path / "broken/train_output.json").read_text())["status"] == "failed"
    assert [rank.wait(200) for rank in job("broken")] == [0, 0, 0]
    unbroken, broken = ((tmp_path / name / "model/model.safetensors").read_bytes() for name in ("unbroken", "broken"))
    assert unbroken == broken


@pytest.fixture
def two_hosts():
    """Two network namespaces with a wire between them."""
    names = [f"tally{os.getpid()}{end}" for end in "ab"]
    with ExitStack() as made:
        for name in names:
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name], check=False).returncode != 0:
                pytest.skip("this machine does not let us make network namespaces")
            made.callback(subprocess.run, ["ip", "netns", "delete", name], check=False)
        wire = ["link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", names[1]]
        subprocess.run(["ip", "-n", names[0], *wire], check=True)
        for number, name in enumerate(names, 1):
            for words in (f"address add 192.0.2.{number}/24 dev wire", "link set wire up", "link set lo up"):
                subprocess.run(["ip", "-n", name, *words.split()], check=True)
        yield names


def test_three_ranks_on_two_hosts(command, two_hosts, start, source_dir, tmp_path):
    variables = {"MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "wire"}
    words = command(tmp_path / "out", "ddp_timeout=120")
    ranks = [start(["ip", "netns", "exec", two_hosts[rank % 2], *words], rank, 3, **variables) for rank in range(3)]
    assert [rank.wait(200) for rank in ranks] == [0, 0, 0]
    check_against_hugging_face(tmp_path / "out", source_dir)
