"""A part at work: its processes, its time limit and its scratch folder."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from report import Report

Command = Sequence[str | Path]


class PartError(Exception):
    """A process of the part has failed, or the part's time is up."""


@dataclass
class Host:
    """What all parts share."""

    programs: Path
    # Folders in which the programs find their shared libraries.
    libraries: str
    # Python's packages for Hugging Face's Trainer, in case they are not installed.
    wheels: Path | None
    scratch: Path
    plants_faults: bool
    name: str = ""
    gpus: int = 0
    is_small: bool = False
    # Tokens a second and the last loss of each timed run of GPT-2, by the name of its part.
    runs: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def device(self) -> str:
        return "cuda:0" if self.gpus else "cpu"


def end(process: subprocess.Popen[str]) -> None:
    """With its children. One that hangs in the driver may outlive even SIGKILL, and is left behind."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(1)


@dataclass
class Job:
    host: Host
    report: Report
    deadline: float

    @property
    def folder(self) -> Path:
        folder = self.host.scratch / self.report.part
        folder.mkdir(exist_ok=True)
        return folder

    def seconds_left(self) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise PartError("its time is up")
        return left

    def with_libraries(self) -> dict[str, str]:
        folders = [self.host.libraries, os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(filter(None, folders))}

    @contextmanager
    def started(
        self,
        command: Command,
        variables: dict[str, str],
        take: Callable[[dict[str, Any]], None] | None = None,
        status: int = 0,
    ) -> Iterator[subprocess.Popen[str]]:
        """Waits for the process when the block ends. Its lines of JSON go to `take`, and all others to log.txt."""
        last_words = [""]

        def read() -> None:
            for line in map(str.rstrip, process.stdout or []):
                if line.startswith("{") and '"kind"' in line:
                    try:
                        (take or self.report.take)(json.loads(line))
                        continue
                    except (ValueError, TypeError):
                        self.report.fact("a result could be read", holds=False)
                last_words[0] = line or last_words[0]
                self.report.results.append("log.txt", f"{self.report.part}: {line}")

        process = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        )
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        try:
            yield process
            process.wait(self.seconds_left())
        except subprocess.TimeoutExpired:
            raise PartError("its time is up") from None
        finally:
            end(process)
            reader.join(5)
        if process.returncode != status:
            raise PartError(f"{Path(command[0]).name} ended with status {process.returncode}: {last_words[0]!r}")

    def run(
        self, command: Command, variables: dict[str, str], take: Callable[[dict[str, Any]], None] | None = None
    ) -> None:
        with self.started(command, variables, take):
            pass

    def native_command(self, part: str) -> Command:
        flags = {"--small": self.host.is_small, "--plant-faults": self.host.plants_faults}
        return [self.host.programs / "gpu_check", part, self.host.device, *(flag for flag in flags if flags[flag])]
