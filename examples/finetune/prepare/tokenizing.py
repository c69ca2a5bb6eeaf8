"""From a data file to a cached file of token ids, with a count of what did not fit."""

import hashlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from cache import cached, digest_of
from messages import InputError, say
from program import Program, Settings
from row_forms import NO_LOSS, Encoder, Tokens
from source import Source

# Memory grows with a row's length, and a model may have a million positions.
DEFAULT_BLOCK_SIZE = 1024
# input/model_folder.cpp has the same number.
LARGEST_BYTE_VOCABULARY = 1024


def in_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


@dataclass
class Counts:
    rows: int = 0
    tokens: int = 0
    labels: int = 0
    cut_rows: int = 0
    cut_tokens: int = 0
    rows_without_labels: int = 0

    def describe(self, block_size: int) -> str:
        return (
            f"{in_rows(self.rows)}, {self.tokens:,} tokens, {self.labels:,} with a loss; "
            f"{in_rows(self.cut_rows)} cut at block_size {block_size} ({self.cut_tokens:,} tokens lost); "
            f"{in_rows(self.rows_without_labels)} left out for having no label"
        )


def block_size_for(settings: Settings, source: Source) -> int:
    if settings.block_size is None:
        return min(source.positions, DEFAULT_BLOCK_SIZE)
    if settings.block_size > source.positions:
        limit = f"at most {source.positions}, the model's positions"
        raise InputError(f"block_size: expected {limit}, got {settings.block_size}")
    return settings.block_size


def write_rows(rows: Iterator[Tokens], block_size: int, target: IO[str]) -> Counts:
    counts = Counts()
    for row in rows:
        if len(row.input_ids) > block_size:
            counts.cut_rows += 1
            counts.cut_tokens += len(row.input_ids) - block_size
        ids, labels = row.input_ids[:block_size], row.labels[:block_size]
        predicted = sum(label != NO_LOSS for label in labels[1:])
        if predicted == 0:
            counts.rows_without_labels += 1
            continue
        counts.rows += 1
        counts.tokens += len(ids)
        counts.labels += predicted
        print(json.dumps({"input_ids": ids, "labels": labels}, separators=(",", ":")), file=target)
    return counts


class DataPreparer:
    def __init__(self, program: Program, settings: Settings, source: Source, cache: Path) -> None:
        self.program = program
        self.source = source
        self.cache = cache
        self.block_size = block_size_for(settings, source)
        may_be_byte_level = settings.from_scratch or source.vocab_size <= LARGEST_BYTE_VOCABULARY
        self.takes_bytes = settings.text_as_bytes or (may_be_byte_level and not source.has_tokenizer)

    def prepare(self, file: str) -> Path:
        """Gives the file that the C++ program reads in its place."""
        # The file is read once, so that a pipe works and the key is that of the very rows that are tokenized.
        with tempfile.TemporaryFile() as copy:
            self.program.copy_rows(file, self.source.vocab_size, copy)
            copy.seek(0)
            digest = hashlib.sha256()
            for line in copy:
                digest.update(line)
            copy.seek(0)
            inputs = [digest.hexdigest(), digest_of(self.source.small_files()), self.block_size, self.takes_bytes]
            folder = cached(self.cache, "data", inputs, lambda draft: self._fill(draft, file, map(json.loads, copy)))
        if (folder / "rows.txt").exists():
            say(f"{file}: its bytes are the tokens")
            return folder / "rows.txt"
        say(f"{file}: {Counts(**json.loads((folder / 'counts.json').read_bytes())).describe(self.block_size)}")
        return folder / "rows.jsonl"

    def _fill(self, folder: Path, file: str, items: Iterator[dict[str, Any]]) -> None:
        first = next(items, None)
        if first is None or first.get("text") == "\n":
            raise InputError(f"{file}: the data set is empty: expected at least 1 row, got 0")
        items = chain([first], items)
        if "text" in first and self.takes_bytes:
            with (folder / "rows.txt").open("wb") as text:
                text.writelines(item["text"].encode() for item in items)
            return
        with (folder / "rows.jsonl").open("w") as target:
            rows = self._plain_text(file, items) if "text" in first else self._rows(file, items)
            counts = write_rows(rows, self.block_size, target)
        if counts.rows == 0:
            advice = "raise block_size" if counts.cut_rows else 'messages need a turn with the role "assistant"'
            raise InputError(f"{file}: no row has a token to learn from; {advice}. {counts.describe(self.block_size)}")
        (folder / "counts.json").write_text(json.dumps(asdict(counts)))

    def _plain_text(self, file: str, items: Iterator[dict[str, Any]]) -> Iterator[Tokens]:
        try:
            yield from Encoder(self.source).plain_text((item["text"] for item in items), self.block_size)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error

    def _rows(self, file: str, items: Iterator[dict[str, Any]]) -> Iterator[Tokens]:
        encoder = Encoder(self.source)
        for item in items:
            try:
                yield encoder.row(item["row"])
            except InputError as error:
                raise InputError(f"{file}{item['place']}: {error}") from error
