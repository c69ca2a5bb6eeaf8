"""The trackers' real servers and clients, on loopback. `./run interop` installs them."""

import contextlib
import json
import os
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.request
from pathlib import Path


def environment(**more: str) -> dict[str, str]:
    """Without the developer's own servers, credentials and proxies."""
    kept = {k: v for k, v in os.environ.items() if "MLFLOW" not in k and "AIM_" not in k and "proxy" not in k.lower()}
    kept.pop("TORCHTALLY_MUTE_TRACKERS", None)
    quiet = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "AIM_UI_TELEMETRY_ENABLED": "0"}
    return kept | quiet | more


def peer(program: str) -> Path:
    return Path(os.environ["TORCHTALLY_TRACKER_PEERS"]) / "bin" / program


class Server:
    def __init__(self, folder: Path, scheme: str, probe: str, *command):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.probe = folder, probe
        self.uri = f"{scheme}://127.0.0.1:{self.port}"
        self.command = [*command, "--host", "127.0.0.1", "--port", str(self.port)]
        self.process = None

    def start(self):
        with (self.folder / "server.log").open("a") as log:
            env = environment(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false", MLFLOW_ALLOW_FILE_STORE="true")
            self.process = subprocess.Popen(
                self.command, cwd=self.folder, env=env, stdout=log, stderr=log, start_new_session=True
            )

    def wait_until_up(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + 240
        while time.monotonic() < deadline and self.process.poll() is None:
            with contextlib.suppress(OSError), direct.open(f"http://127.0.0.1:{self.port}{self.probe}", timeout=5):
                return
            time.sleep(0.2)
        raise RuntimeError(f"{self.command} did not come up:\n{(self.folder / 'server.log').read_text()}")

    def kill(self):
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None


def mlflow_server(folder: Path, store=("sqlite:///mlflow.db", "--enable-workspaces")) -> Server:
    return Server(folder, "http", "/health", peer("mlflow"), "server", "--workers", "1", "--backend-store-uri", *store)


def aim_server(folder: Path) -> Server:
    return Server(folder, "aim", "/status/", peer("aim"), "server", "--repo", folder, "--yes")


class ClientError(Exception):
    pass


class Clients:
    """Calls the functions of tracker_clients.py."""

    def __init__(self, folder: Path):
        command = [peer("python"), Path(__file__).with_name("tracker_clients.py")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=folder, env=environment(), text=True, **pipes)

    def __call__(self, function: str, *arguments):
        print(json.dumps([function, *arguments], default=str), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply["value"]

    def close(self):
        self.process.communicate()


def make_certificate(path: Path) -> Path:
    """A self-signed certificate for 127.0.0.1, with its key in the same file."""
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1", "-keyout", "-", "-out", "-"]
    names = ["-subj", f"/CN={path.stem}", "-addext", "subjectAltName=IP:127.0.0.1"]
    path.write_bytes(subprocess.run([*command, *names], check=True, capture_output=True).stdout)
    return path


@contextlib.contextmanager
def behind_tls(server: Server, certificate: Path, client_certificate: Path | None = None):
    """Gives an https address that leads to the server, as a reverse proxy's would."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    if client_certificate:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(client_certificate)

    def relay(connection):
        with (
            contextlib.suppress(OSError),
            context.wrap_socket(connection, server_side=True) as outer,
            socket.create_connection(("127.0.0.1", server.port)) as inner,
        ):
            while True:
                source = outer if outer.pending() else select.select([outer, inner], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (inner if source is outer else outer).sendall(data)

    def accept(listener):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=relay, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
