"""Each tool's own client must read back what metrics.jsonl holds: every point, and each once."""

import csv
import json
import math
import re
import struct
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import pytest
from tracker_peers import ClientError, Clients, aim_server, behind_tls, environment, make_certificate, mlflow_server

NON_ASCII_KEYS = ["précision", "точность", "正确率"]
FORBIDDEN_KEYS = ["acc@1", "acc#1", "a//b", "../up", "end/", "fun 🎉", 'q"\\\n', "k" * 300]
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    made = Clients(tmp_path_factory.mktemp("clients"))
    yield made
    made.close()


@pytest.fixture(scope="module")
def servers(tmp_path_factory, clients):
    both = mlflow_server(tmp_path_factory.mktemp("mlflow")), aim_server(tmp_path_factory.mktemp("aim"))
    try:
        start(both)
        yield both
    finally:
        for server in both:
            server.kill()


def start(servers):
    for server in servers:
        server.start()
    for server in servers:
        server.wait_until_up()


class Scene:
    """One output folder, and one experiment on each server."""

    def __init__(self, folder, experiment, program, servers, clients):
        self.folder, self.experiment, self.program, self.clients = folder, experiment, program, clients
        self.mlflow, self.aim = servers

    def start(self, variables=(), **options):
        usual = {"output_dir": str(self.folder), "experiment": self.experiment}
        options = usual | {"mlflow": self.mlflow.uri, "aim": self.aim.uri} | options
        command = [self.program("tracked_run"), json.dumps({k: v for k, v in options.items() if v is not None})]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=environment(**dict(variables)), text=True, **pipes)

    def train(self, exit_code=0, **options):
        process = self.start(**options)
        _, errors = process.communicate(timeout=120)
        assert process.returncode == exit_code, errors
        return errors

    def sync(self, *flags, exit_code=0, **variables):
        flags = flags or ["--mlflow", self.mlflow.uri, "--aim", self.aim.uri, "--tensorboard", "--csv"]
        command = [self.program("torchtally"), "sync", self.folder, *flags]
        done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=120)
        assert done.returncode == exit_code, done.stderr
        return done.stdout + done.stderr

    def records(self):
        return [json.loads(line) for line in (self.folder / "metrics.jsonl").read_text().split("\n")[:-1]]

    def series(self):
        """The numbers of all but the system records, by the names that docs/trackers.md gives."""
        series = defaultdict(list)
        for record in self.records():
            kind, step, _ = record.pop("kind"), record.pop("step"), record.pop("time")
            for key, value in record.items():
                value = NON_FINITE.get(value, value)
                if kind != "system" and not isinstance(value, str):
                    series[key if kind == "train" or key.startswith("eval_") else f"{kind}/{key}"].append([step, value])
        return series

    def mlflow_run(self):
        (run,) = self.clients("mlflow_runs", self.mlflow.uri, self.experiment)
        return run

    def aim_run(self):
        (run,) = self.clients("aim_runs", self.aim.folder, self.experiment)
        return run

    def wait_for_losses(self, count):
        def losses_seen(function, place):
            try:
                return [len(run["series"].get("loss", [])) for run in self.clients(function, place, self.experiment)]
            except ClientError as error:
                # Aim's client takes no snapshot: it can find a step whose value the server has yet to write.
                return error

        for source in (("mlflow_runs", self.mlflow.uri), ("aim_runs", self.aim.folder)):
            deadline = time.monotonic() + 120
            while (seen := losses_seen(*source)) != [count]:
                assert time.monotonic() < deadline, seen
                time.sleep(0.5)

    def check_files(self):
        expected = spelt(self.series(), as_float32)
        samples = [record for record in self.records() if record["kind"] == "system"]
        python = self.clients("tensorboard_python", self.folder / "tensorboard")
        rust = self.clients("tensorboard_rust", self.folder / "tensorboard", sum(map(len, python["series"].values())))
        for series in (python["series"], rust):
            assert spelt(series) == expected
            for key in {key for sample in samples for key in sample} - {"kind", "step", "time"}:
                assert len(series[f"system/{key}"]) == sum(key in sample for sample in samples)

        with (self.folder / "metrics.csv").open(newline="", encoding="utf-8") as file:
            header, *rows = csv.reader(file)
        for row, record in zip(rows, self.records(), strict=True):
            cells = {key: cell for key, cell in zip(header, row, strict=True) if cell}
            assert cells.keys() == record.keys()
            for key, value in record.items():
                assert cells[key].removeprefix("'") == value if isinstance(value, str) else float(cells[key]) == value
        return python

    def check_servers(self, status):
        mlflow, aim = self.mlflow_run(), self.aim_run()
        assert spelt(mlflow["series"]) == spelt(self.series(), as_in_a_database)
        assert spelt(aim["series"]) == spelt(self.series())
        assert (mlflow["status"], aim["params"]["status"], aim["active"]) == (status.upper(), status, False)
        samples = sum(record["kind"] == "system" and "cpu_percent" in record for record in self.records())
        assert len(mlflow["series"].get("system/cpu_utilization_percentage", [])) == samples
        assert len(aim["series"].get("system/cpu_percent", [])) == samples
        return mlflow, aim


def as_float32(value):
    return struct.unpack("f", struct.pack("f", value))[0]


def as_in_a_database(value):
    return math.copysign(sys.float_info.max, value) if math.isinf(value) else value


def spelt(series, stored=float):
    """Without the system's series, and with values as text, so that NaN equals NaN."""
    return {
        name: [(step, repr(float(stored(value)))) for step, value in points]
        for name, points in series.items()
        if not name.startswith(("system/", "__system__"))
    }


@pytest.fixture
def scene(tmp_path: Path, request, program, servers, clients):
    return Scene(tmp_path / "sortie é", f"essai & {request.node.name}", program, servers, clients)


def test_a_finetune_run_arrives_whole(scene, source_dir, program):
    data = source_dir / "tests/data/finetune"
    settings = {
        "validation_file": data / "train.jsonl",
        "eval_steps": 4,
        "run_name": "réglage",
        "tracker_close_timeout": 60,
        "callbacks.system_sampler.period": 0.05,
        "trackers.csv": "true",
        "trackers.tensorboard": "true",
        "trackers.mlflow.uri": scene.mlflow.uri,
        "trackers.mlflow.experiment": scene.experiment,
        "trackers.aim.uri": scene.aim.uri,
        "trackers.aim.experiment": scene.experiment,
    }
    command = [program("finetune"), "--config", data / "config.json", "--output-dir", scene.folder]
    command += [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    subprocess.run(command, env=environment(), check=True, timeout=120)

    assert {"loss", "eval_loss", "mfu", "summary/training_loss"} <= scene.series().keys()
    mlflow, aim = scene.check_servers("finished")
    board = scene.check_files()
    assert float(mlflow["params"]["learning_rate"]) == aim["params"]["metadata"]["learning_rate"] == 0.003
    assert int(mlflow["params"]["warmup_steps"]) == aim["params"]["hparams"]["warmup_steps"] == 3
    assert (board["params"]["learning_rate"], board["params"]["run_name"]) == (0.003, "réglage")
    assert "__system__memory_percent" in aim["series"]


def test_a_live_run_arrives_whole_and_sync_adds_nothing(scene):
    assert scene.train(keys=NON_ASCII_KEYS) == ""
    assert math.isnan(scene.series()["loss"][2][1])
    assert {*NON_ASCII_KEYS, "unbounded", "eval/epoch", "summary/train_runtime"} <= scene.series().keys()
    mlflow, aim = scene.check_servers("finished")
    board = scene.check_files()

    assert mlflow["name"] == aim["name"] == "petit été"
    assert {"max_steps": "12", "dataset": "données", "model.layers": "2"}.items() <= mlflow["params"].items()
    assert {"max_steps": 12, "dataset": "données", "model.layers": 2}.items() <= board["params"].items()
    assert aim["params"]["hparams"]["max_steps"] == 12
    assert aim["params"]["metadata"]["model"] == {"layers": 2}
    assert mlflow["tags"]["note"] == aim["params"]["text"]["note"] == '=1+1, "é"\nnext'
    assert board["texts"]["run/status"] == "finished"
    assert "not for anyone" not in json.dumps([mlflow, aim, board])
    assert {"first": 1, "last": 1 / 12, "last_step": 12, "min": 1 / 12, "max": 1}.items() <= aim["summaries"][
        "loss"
    ].items()

    assert [v for _, v in mlflow["series"]["system/system_memory_usage_megabytes"]] == [2 * 2**30 / 1e6] * 4
    assert [v for _, v in mlflow["series"]["system/gpu_1_power_usage_watts"]] == [300] * 4
    assert [v for _, v in aim["series"]["__system__cpu"]] == [150] * 4
    assert [v for _, v in aim["series"]["__system__gpu_power_watts gpu=1"]] == [300] * 4

    scene.sync()
    assert json.dumps(scene.mlflow_run()) == json.dumps(mlflow)
    assert json.dumps(scene.aim_run()) == json.dumps(aim)
    assert json.dumps(scene.check_files()) == json.dumps(board)


def test_forbidden_keys_are_mapped_and_cost_nothing(scene, clients):
    assert scene.train(keys=FORBIDDEN_KEYS, steps=2) == ""
    expected = scene.series()
    stored = scene.mlflow_run()["series"]
    mapped = [points for key, points in spelt(stored).items() if key not in expected]
    assert sorted(mapped) == sorted(spelt(expected)[key] for key in FORBIDDEN_KEYS)
    assert len(spelt(stored)) == len(expected)
    assert spelt(scene.aim_run()["series"]) == spelt(expected)
    scene.check_files()

    samples = clients("prometheus", (scene.folder / "metrics.prom").read_text())
    by_key = {labels.get("key", name): value for name, labels, value in samples if labels.get("kind") == "train"}
    assert by_key["torchtally_loss"] == 0.5
    for key in FORBIDDEN_KEYS:
        assert by_key.get(key, by_key.get(f"torchtally_{key}")) == expected[key][-1][1]
    assert [labels["status"] for name, labels, value in samples if "status" in labels and value] == ["finished"]


def test_keys_that_clash_in_a_file_store_all_arrive_once(scene, tmp_path):
    scene.mlflow = mlflow_server(tmp_path, store=["./mlruns"])
    try:
        start([scene.mlflow])
        keys = ["loss/ce", "a/b", "a", "summary"]
        warnings = scene.train(aim=None, keys=keys, steps=50, save_at=50)
        assert "'loss/ce' is stored as 'loss_ce-" in warnings
        assert scene.train(aim=None, keys=keys[::-1], steps=100, resume=True) == ""
        scene.sync("--mlflow", scene.mlflow.uri)
        stored = {
            re.sub("-[0-9a-f]{6}$", "", key): points for key, points in spelt(scene.mlflow_run()["series"]).items()
        }
    finally:
        scene.mlflow.kill()
    expected = spelt(scene.series())
    for ours, theirs in {"loss": "loss", "loss/ce": "loss_ce", "a/b": "a/b", "a": "a", "summary": "summary"}.items():
        assert stored[theirs] == expected[ours]
    assert [step for step, _ in stored["summary_train_runtime"]] == [50, 100]


def test_a_run_goes_to_its_mlflow_workspace_and_sync_finds_it_there(scene, clients):
    clients("mlflow_create_workspace", scene.mlflow.uri, "team-a")
    assert scene.train(aim=None, variables={"MLFLOW_WORKSPACE": "team-a"}) == ""
    scene.sync("--mlflow", scene.mlflow.uri)
    (run,) = clients("mlflow_runs", scene.mlflow.uri, scene.experiment, "team-a")
    assert spelt(run["series"]) == spelt(scene.series(), as_in_a_database)
    assert clients("mlflow_runs", scene.mlflow.uri, scene.experiment) == []


def test_servers_that_restart_in_mid_run_miss_nothing(scene, servers):
    process = scene.start(steps=400, step_ms=10, pause_at=[100, 200, 300], keys=NON_ASCII_KEYS)
    assert process.stdout.readline() == "100\n"
    scene.wait_for_losses(100)
    print(file=process.stdin, flush=True)
    assert process.stdout.readline() == "200\n"
    # Killed while they are still taking the last records.
    for server in servers:
        server.kill()
    try:
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "300\n", "training goes on without the servers"
    finally:
        start(servers)
    _, errors = process.communicate("\n", timeout=120)
    assert process.returncode == 0
    assert "[mlflow]" in errors
    assert "[aim]" in errors
    reports = json.loads((scene.folder / "train_output.json").read_text())["trackers"]
    assert {(r["delivered"], r["undelivered"], r["ended"]) for r in reports} == {(len(scene.records()), 0, True)}
    scene.check_servers("finished")


def test_an_exception_ends_the_run_as_failed(scene):
    scene.train(exit_code=1, fail_at=6)
    scene.check_servers("failed")
    assert scene.check_files()["texts"]["run/status"] == "failed"


def test_sync_twice_sends_an_offline_run_once(scene):
    scene.train(mlflow=None, aim=None, keys=NON_ASCII_KEYS, steps=150)
    for _ in range(2):
        scene.sync(
            "--mlflow", "--aim", scene.aim.uri, "--experiment", scene.experiment, MLFLOW_TRACKING_URI=scene.mlflow.uri
        )
    mlflow, aim = scene.check_servers("finished")
    assert mlflow["params"]["dataset"] == aim["params"]["metadata"]["dataset"] == "données"


def test_sync_completes_a_run_that_was_killed(scene):
    process = scene.start(steps=200, step_ms=10, pause_at=[150])
    assert process.stdout.readline() == "150\n"
    process.kill()
    process.communicate()
    assert "left open" in scene.sync("--mlflow", scene.mlflow.uri)
    assert scene.mlflow_run()["status"] == "RUNNING"
    assert "--status" in scene.sync("--csv", exit_code=2)
    scene.sync("--mlflow", scene.mlflow.uri, "--aim", scene.aim.uri, "--status", "killed")
    # A server may also have records that the file was too late for.
    last = scene.records()[-1]["step"]
    mlflow, aim = scene.mlflow_run(), scene.aim_run()
    assert (mlflow["status"], aim["params"]["status"], aim["active"]) == ("KILLED", "killed", False)
    for run in (mlflow, aim):
        assert spelt(run["series"])["loss"][:last] == spelt(scene.series())["loss"]


def test_a_resumed_run_stays_one_run_with_each_step_once(scene):
    scene.train(exit_code=1, steps=20, save_at=10, fail_at=15)
    scene.train(steps=20, resume=True)
    assert [step for step, _ in scene.series()["loss"]] == list(range(1, 21))
    scene.check_files()
    mlflow, aim = scene.mlflow_run(), scene.aim_run()
    assert spelt(aim["series"]) == spelt(scene.series())
    # MLflow cannot forget a point, so it has the five steps that were redone twice.
    assert [step for step, _ in mlflow["series"]["loss"]] == sorted([*range(1, 21), *range(11, 16)])
    assert (mlflow["status"], aim["params"]["status"]) == ("FINISHED", "finished")

    scene.sync()
    scene.check_files()
    assert json.dumps(scene.mlflow_run()) == json.dumps(mlflow)
    assert json.dumps(scene.aim_run()["series"]) == json.dumps(aim["series"])


def test_a_run_that_is_killed_and_then_terminated_stays_one_run(scene):
    process = scene.start(restart=True, pause_at=[1])
    assert process.stdout.readline() == "1\n"
    while not (scene.folder / "run_manifest.json").exists():
        time.sleep(0.05)
    process.kill()
    process.communicate()
    first_id = json.loads((scene.folder / "run_manifest.json").read_text())["id"]

    process = scene.start(restart=True, signals=True, pause_at=[2])
    assert process.stdout.readline() == "2\n"
    process.terminate()
    process.communicate("\n", timeout=120)
    assert process.returncode == 0
    assert [step for step, _ in scene.series()["loss"]] == [1, 2, 3]
    assert (scene.mlflow_run()["status"], scene.aim_run()["params"]["status"]) == ("KILLED", "killed")

    scene.train(resume=True)
    assert [step for step, _ in scene.series()["loss"]] == list(range(1, 13))
    scene.check_files()
    mlflow, aim = scene.mlflow_run(), scene.aim_run()
    assert mlflow["tags"]["torchtally.run_id"] == first_id
    assert spelt(aim["series"])["loss"] == spelt(scene.series())["loss"]
    assert [step for step, _ in mlflow["series"]["loss"] if step > 1] == list(range(2, 13))
    assert (mlflow["status"], aim["params"]["status"]) == ("FINISHED", "finished")


def test_runs_made_by_the_python_clients_can_be_continued(scene, clients, tmp_path):
    scene.train(aim=None, run_id=clients("mlflow_create_run", scene.mlflow.uri, scene.experiment))
    run = scene.mlflow_run()
    assert (run["name"], run["series"]["earlier"], len(run["series"]["loss"])) == ("made in Python", [[0, 7]], 12)
    assert (run["params"]["max_steps"], run["tags"]["changed.max_steps"]) == ("1", "12")

    scene.folder = tmp_path / "second"
    scene.train(mlflow=None, run_id=clients("aim_create_run", scene.aim.uri, scene.experiment))
    run = scene.aim_run()
    assert (run["name"], run["params"]["theirs"], len(run["series"]["loss"])) == ("made in Python", 1, 13)
    assert {"first": 100, "max": 100, "last_step": 12}.items() <= run["summaries"]["loss"].items()

    for flag, server in (("--mlflow", scene.mlflow), ("--aim", scene.aim)):
        assert "abc123" in scene.sync(flag, server.uri, "--run-id", "abc123", exit_code=1)


def test_tls(scene, tmp_path):
    ours, theirs = make_certificate(tmp_path / "client.pem"), make_certificate(tmp_path / "server.pem")
    scene.train(mlflow=None, aim=None)
    with behind_tls(scene.mlflow, theirs, client_certificate=ours) as uri:
        flags = "--mlflow", uri, "--experiment", scene.experiment
        assert "certificate" in scene.sync(*flags, exit_code=1, MLFLOW_TRACKING_CLIENT_CERT_PATH=ours)
        scene.sync(*flags, "--timeout", "1", exit_code=1, MLFLOW_TRACKING_SERVER_CERT_PATH=theirs)
        scene.sync(*flags, MLFLOW_TRACKING_CLIENT_CERT_PATH=ours, MLFLOW_TRACKING_SERVER_CERT_PATH=theirs)
        scene.sync(*flags, MLFLOW_TRACKING_CLIENT_CERT_PATH=ours, MLFLOW_TRACKING_INSECURE_TLS="true")
    with behind_tls(scene.aim, theirs) as uri:
        flags = "--aim", uri, "--experiment", scene.experiment
        assert "certificate" in scene.sync(*flags, exit_code=1)
        scene.sync(*flags, **{"__AIM_CLIENT_SSL_CERTIFICATES_FILE__": theirs})
    scene.check_servers("finished")
