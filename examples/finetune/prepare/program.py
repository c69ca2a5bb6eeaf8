"""Questions to the C++ program, which alone reads configs and decodes data files. See input/queries.hpp."""

import json
import subprocess
import sys
from dataclasses import dataclass
from typing import IO, Any


@dataclass(frozen=True)
class Settings:
    """What the command line and the config say together. Paths are resolved, and empty where none was given."""

    model_name: str
    model_folder: str
    from_scratch: bool
    seed: int | None
    train_file: str
    validation_file: str
    block_size: int | None
    text_as_bytes: bool
    output_dir: str
    config: dict[str, Any]


@dataclass(frozen=True)
class Program:
    path: str

    def settings(self, arguments: list[str]) -> Settings:
        return Settings(**json.loads(self._ask(["settings", *arguments], subprocess.PIPE)))

    def copy_rows(self, file: str, vocab_size: int, target: IO[bytes]) -> None:
        self._ask(["rows", file, str(vocab_size)], target)

    def _ask(self, arguments: list[str], output: IO[bytes] | int) -> bytes:
        # A file may be /dev/fd/63, as from the shell's <(...).
        answer = subprocess.run([self.path, *arguments], stdout=output, close_fds=False)
        if answer.returncode != 0:
            sys.exit(max(answer.returncode, 1))  # The program has said why.
        return answer.stdout
