"""W&B's own programs must read back what metrics.jsonl holds. `wandb sync` uploads to a stand-in server on loopback."""

import gzip
import json
import math
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tracker_peers import environment, peer

NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
TAKEN_KEYS = ["_step", "_runtime", "global_step"]
CLOCKS = ["_runtime", "_timestamp"]
ODD_KEYS = ["正确率", "a.b", "a", "loss/ce", "fun 🎉", 'q"\\\n', "k" * 300]


class StandIn(BaseHTTPRequestHandler):
    """Enough of a W&B server for `wandb sync`. It keeps what it is sent."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        reply = {}
        if self.path.endswith("/file_stream"):
            self.server.streamed.append(json.loads(body))
        elif self.path == "/graphql":
            reply = {"data": self.answer(json.loads(body))}
        content = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def answer(self, request):
        if "upsertBucket" in request["query"]:
            given = {key: value for key, value in request["variables"].items() if value is not None}
            self.server.run.update(given)
            project = {"name": self.server.run["project"], "entity": {"name": self.server.run["entity"]}}
            return {"upsertBucket": {"bucket": {"id": "1", "name": self.server.run["name"], "project": project}}}
        if "createRunFiles" in request["query"]:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        features = [{"name": "EXPAND_DEFINED_METRIC_GLOBS", "isEnabled": True}]
        return {"viewer": {"id": "1", "entity": "team"}, "serverInfo": {"features": features}}

    def log_message(self, *arguments):
        pass


class Scene:
    def __init__(self, home, program, server):
        self.home, self.folder, self.program, self.server = home, home / "sortie é", program, server

    def start(self, **options):
        command = [self.program("tracked_run"), json.dumps({"output_dir": str(self.folder)} | options)]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, env=environment(), text=True, **pipes)

    def train(self, exit_code=0, **options):
        process = self.start(**options)
        _, errors = process.communicate(timeout=120)
        assert process.returncode == exit_code, errors
        assert "warning" not in errors

    def sync(self, *flags):
        command = [self.program("torchtally"), "sync", self.folder, "--wandb", *flags]
        return subprocess.run(command, env=environment(), capture_output=True, timeout=120, check=False).returncode

    def upload(self):
        """The manual's command. Gives the lines of each file that the server got, and the run's exit code."""
        self.server.run, self.server.streamed = {}, []
        env = {name: value for name, value in environment().items() if not name.startswith(("WANDB_", "XDG_"))}
        env |= {"HOME": str(self.home), "WANDB_BASE_URL": f"http://127.0.0.1:{self.server.server_port}"}
        env |= {"WANDB_API_KEY": "0" * 40, "WANDB_ERROR_REPORTING": "false"}
        command = [peer("wandb"), "sync", self.folder / "wandb"]
        done = subprocess.run(command, cwd=self.home, env=env, capture_output=True, text=True, timeout=120, check=True)
        assert "ERROR" not in done.stderr
        assert self.server.streamed, done.stderr
        files = {"wandb-history.jsonl": {}, "wandb-events.jsonl": {}, "wandb-summary.json": {}}
        for request in self.server.streamed:
            for name, part in request.get("files", {}).items():
                files[name].update(enumerate(map(json.loads, part["content"]), part["offset"]))
        history, system, (summary,) = ([lines[i] for i in range(len(lines))] for lines in files.values())
        return history, system, summary, self.server.streamed[-1]["exitcode"]

    def records(self, *kinds):
        lines = (self.folder / "metrics.jsonl").read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if record["kind"] in kinds]

    def check_history(self, history):
        for number, (row, record) in enumerate(zip(history, self.records("train", "eval"), strict=True)):
            kind = record.pop("kind")
            wanted = {"_step": number, "global_step": record.pop("step")}
            assert row["_runtime"] == pytest.approx(record.pop("time"), abs=1e-3)  # W&B keeps whole milliseconds.
            for key, value in record.items():
                is_plain = key.startswith("eval_") if kind == "eval" else key not in TAKEN_KEYS
                wanted[key if is_plain else f"{kind}/{key}"] = NON_FINITE.get(value, value)
            assert spelt({key: value for key, value in row.items() if key not in CLOCKS}) == spelt(wanted)


def spelt(row):
    """With numbers as text, so that NaN equals NaN."""
    return {key: value if isinstance(value, str) else ["number", repr(float(value))] for key, value in row.items()}


@pytest.fixture
def scene(tmp_path, program):
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Scene(tmp_path, program, server)
        server.shutdown()


def test_wandb_sync_uploads_every_row_and_all_else(scene):
    scene.train(steps=300, step_ms=0, keys=TAKEN_KEYS + ODD_KEYS, long_text="0123456789" * 8000)
    history, system, summary, exit_code = scene.upload()
    scene.check_history(history)
    assert len(history) == 375
    assert (math.isnan(history[2]["loss"]), history[3]["unbounded"], len(history[6]["sample"])) == (
        True,
        -math.inf,
        80000,
    )

    samples = scene.records("system")
    assert [(row["system.cpu_percent"], row["system.gpu.1.powerWatts"]) for row in system] == [(50, 300)] * len(samples)
    assert [row["_runtime"] for row in system] == pytest.approx([sample["time"] for sample in samples], abs=1e-3)
    (last,) = scene.records("summary")
    assert (summary["loss"], summary["eval_loss"], summary["global_step"]) == (1 / 300, 2 / 300, 300)
    assert (summary["summary/train_runtime"], exit_code) == (last["train_runtime"], 0)

    run = scene.server.run
    named = {"project": "démo", "entity": "team", "groupName": "sweep", "displayName": "petit été", "tags": ["a", "b"]}
    assert {key: run[key] for key in named} == named
    config = {key: entry["value"] for key, entry in json.loads(run["config"]).items()}
    assert (config["max_steps"], config["dataset"], config["model.layers"]) == (300, "données", 2)
    assert "not for anyone" not in run["config"]
    x_axis, charts = sorted(config["_wandb"]["m"], key=lambda metric: "2" in metric)
    assert (x_axis["1"], charts["2"], config["_wandb"]["m"][charts["5"] - 1]) == ("global_step", "*", x_axis)

    (log,) = scene.folder.glob("wandb/*/*.wandb")
    live = log.read_bytes()
    assert scene.sync() == 0
    assert log.read_bytes() == live


def test_a_resumed_run_is_uploaded_again_with_each_step_once(scene):
    scene.train(exit_code=1, steps=20, save_at=10, fail_at=15)
    history, _, _, exit_code = scene.upload()
    assert (history[-1]["global_step"], exit_code) == (15, 1)
    first_id = scene.server.run["name"]

    scene.train(steps=22, resume=True)
    for is_written_anew in (False, True):
        if is_written_anew:
            assert scene.sync() == 0
        history, _, summary, exit_code = scene.upload()
        scene.check_history(history)
        assert [row["global_step"] for row in history if "loss" in row] == list(range(1, 23))
        assert (scene.server.run["name"], summary["loss"], exit_code) == (first_id, 1 / 22, 0)
        assert json.loads(scene.server.run["config"])["max_steps"]["value"] == 22


def test_a_killed_run_is_uploaded_as_far_as_it_got(scene):
    process = scene.start(steps=200, step_ms=10, pause_at=[60])
    assert process.stdout.readline() == "60\n"
    process.kill()
    process.communicate()
    history, _, summary, exit_code = scene.upload()
    steps = [row["global_step"] for row in history if "loss" in row]
    assert steps == list(range(1, summary["global_step"] + 1))
    assert exit_code == 1

    assert scene.sync() == 2, "the run might still be writing its log"
    assert scene.sync("--status", "killed", "--project", "other") == 0
    history, _, _, exit_code = scene.upload()
    scene.check_history(history)
    assert (scene.server.run["project"], exit_code) == ("other", 255)
