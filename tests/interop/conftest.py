"""What the comparisons with the Python peers share. `./run interop` builds the programs that they start."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def source_dir() -> Path:
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def build_dir(source_dir: Path) -> Path:
    return Path(os.environ.get("TORCHTALLY_BUILD", source_dir / "build"))


@pytest.fixture(scope="session")
def program(build_dir: Path):
    """Finds a built program by its name."""

    def find(name: str) -> Path:
        for folder in ("bin", "tests/bin"):
            if (path := build_dir / folder / name).is_file():
                return path
        pytest.fail(f"{name} is not in {build_dir}: use ./run interop")

    return find


@pytest.fixture(scope="session")
def pages(source_dir: Path) -> dict[Path, str]:
    """The text of the README and of each page of the manual."""
    return {path: path.read_text() for path in [source_dir / "README.md", *sorted(source_dir.glob("docs/*.md"))]}
