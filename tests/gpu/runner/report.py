"""Judges each result, and writes it at once to the terminal and to the results' folder."""

import json
import math
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

MEANINGLESS = "This device computes nothing, so its values and speeds mean nothing. None is shown or judged."


def shown(number: float | None) -> str:
    if number is None:
        return "absent"
    return f"{number:,.0f}" if 1e4 <= abs(number) < math.inf else f"{number:.6g}"


class Results:
    """Files are appended to, so that a second run loses nothing of the first."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.verdicts: Counter[str] = Counter()
        self.failed_parts: dict[str, None] = {}
        self.is_rehearsal = False

    def append(self, name: str, line: str) -> None:
        with (self.folder / name).open("a", encoding="utf-8") as file:
            print(line, file=file)

    def say(self, line: str) -> None:
        self.append("results.txt", line)
        with suppress(BrokenPipeError):  # The files still get the rest.
            print(line, flush=True)

    def add(self, part: str, verdict: str, text: str, **fields: Any) -> None:
        self.verdicts[verdict] += 1
        if verdict == "FAILED":
            self.failed_parts[part] = None
        self.append("results.jsonl", json.dumps({"part": part, "verdict": verdict, "text": text} | fields))
        self.say(f"{verdict:9} {part}: {text}")


class Report:
    """What one part tells. Each method's name is a `kind` in the lines that gpu_check prints."""

    def __init__(self, results: Results, part: str) -> None:
        self.results = results
        self.part = part

    def fact(self, what: str, holds: bool) -> None:
        self.results.add(self.part, "ok" if holds else "FAILED", what)

    def count(self, what: str, got: float | None, expected: float) -> None:
        text = f"{what}: {shown(got)}, expected {shown(expected)}"
        self.results.add(self.part, "ok" if got == expected else "FAILED", text, got=got, expected=expected)

    def skipped(self, what: str) -> None:
        self.results.add(self.part, "skipped", what)

    def value(self, what: str, got: float | None, expected: float | None, margin: float) -> None:
        holds = got is not None and expected is not None and abs(got - expected) <= margin
        detail = f"{shown(got)}, expected {shown(expected)} within {margin:.3g}"
        self.computed("ok" if holds else "FAILED", what, detail, got=got, expected=expected, margin=margin)

    def figure(self, what: str, got: float | None) -> None:
        self.computed("measured", what, shown(got), got=got)

    def target(self, what: str, got: float, least: float) -> None:
        self.computed("met" if got >= least else "MISSED", what, f"{shown(got)}, the target is {shown(least)}", got=got)

    def computed(self, verdict: str, what: str, detail: str, **fields: Any) -> None:
        """All that comes from the device's kernels or its clock passes through here."""
        if self.results.is_rehearsal:
            self.results.add(self.part, "rehearsed", what)
        else:
            self.results.add(self.part, verdict, f"{what}: {detail}", what=what, **fields)

    def take(self, line: dict[str, Any]) -> None:
        getattr(self, line.pop("kind"))(**line)
