"""Folders that are made once for all that decides their content, and are either whole or absent."""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

LIBRARIES = ("torch", "transformers", "tokenizers", "jinja2")


def digest_of(files: Iterable[Path]) -> str:
    """Of the content, because a copy or a quick edit can leave a file's size and time as they were."""
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(os.fsencode(path.name) + b"\0")
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def fill_atomically(folder: Path, draft: Path, fill: Callable[[Path], None]) -> None:
    """`draft` is an empty folder beside `folder`."""
    try:
        fill(draft)
        for path in draft.rglob("*"):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def cached(root: Path, kind: str, inputs: object, fill: Callable[[Path], None]) -> Path:
    """The folder for `inputs`, under these libraries and this script. `fill` writes its files if it is not there."""
    key = [inputs, [version(name) for name in LIBRARIES], digest_of(Path(__file__).parent.glob("*.py"))]
    folder = root / f"{kind}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}"
    root.mkdir(parents=True, exist_ok=True)
    # The ranks of a job come at once. The system frees the lock however its holder ends.
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            fill_atomically(folder, draft, fill)
    return folder
