"""SystemSampler against psutil, both watching one process with a known load."""

import json
import statistics
import subprocess
import time

import psutil
import pytest

GIB = 2**30


def within_5_percent(expected):
    return pytest.approx(expected, rel=0.05)


@pytest.fixture(scope="module")
def watched(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("system")
    command = [program("known_load")]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "ready\n"
        process = psutil.Process(child.pid)
        process.cpu_percent()
        psutil.cpu_percent(percpu=True)
        host_memory = []
        for _ in range(20):  # As often as the program's sampler.
            time.sleep(0.2)
            host_memory.append(psutil.virtual_memory())
        cores = psutil.cpu_percent(percpu=True)
        theirs = {
            "cpu_percent": process.cpu_percent(),
            "cores_percent": statistics.mean(cores[core] for core in process.cpu_affinity()),
            "host_memory": host_memory,
            "memory_percent": process.memory_percent(),
            "resident": process.memory_info().rss,
            "threads": process.num_threads(),
            "disk": psutil.disk_usage(folder),
        }
        child.stdin.write("\n")
        child.stdin.flush()
        ours = json.loads(child.stdout.readline())
    assert child.returncode == 0
    return ours, theirs


def test_process_cpu(watched):
    ours, theirs = watched
    assert ours["process_cpu_percent_mean"] == within_5_percent(theirs["cpu_percent"])
    assert 5 < ours["process_cpu_percent_mean"] < 52.5  # Half a core, or less on a crowded machine.


def test_process_memory(watched):
    ours, theirs = watched
    assert ours["process_memory_gib_mean"] == within_5_percent(theirs["resident"] / GIB)
    assert ours["process_memory_gib_peak"] == within_5_percent(0.25)
    assert ours["process_threads_peak"] == theirs["threads"]


def test_host_cpu(watched):
    ours, theirs = watched
    if "cpu_throttled_percent_mean" in ours:
        pytest.skip("psutil does not know this container's CPU quota")
    assert ours["cpu_percent_mean"] == within_5_percent(theirs["cores_percent"])


def test_host_memory(watched):
    ours, theirs = watched
    hosts = theirs["host_memory"]
    samples = [record for record in ours["log_history"] if "memory_used_gib" in record]
    last = samples[-1]
    if last["memory_used_gib"] / last["memory_percent"] * 100 * GIB < hosts[-1].total * 0.999:
        pytest.skip("psutil does not know this container's memory limit")
    assert last["process_memory_percent"] == within_5_percent(theirs["memory_percent"])
    # Even an idle host's figure jumps by 100 MiB between two readings, so no single pair decides.
    ratios = [
        sample["memory_used_gib"] * GIB / (host.total - host.available)
        for sample, host in zip(samples, hosts, strict=False)
    ]
    assert statistics.median(ratios) == within_5_percent(1)


def test_disk(watched):
    ours, theirs = watched
    assert ours["disk_used_gib_mean"] == within_5_percent(theirs["disk"].used / GIB)
    assert ours["disk_free_gib_mean"] == within_5_percent(theirs["disk"].free / GIB)
    assert ours["disk_percent_mean"] == within_5_percent(theirs["disk"].percent)
