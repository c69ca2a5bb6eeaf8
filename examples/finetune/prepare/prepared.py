"""A run's model and data in the forms that the C++ program takes, and the two ways to hand them over."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from cache import fill_atomically
from program import Settings


@dataclass(frozen=True)
class Prepared:
    settings: Settings
    model: Path
    train_file: Path
    validation_file: Path | None
    block_size: int

    def origins(self) -> dict[str, str]:
        """Metadata for the run, whose own paths no longer say what it trains."""
        return {"source_model": self.settings.model_name, "source_data": Path(self.settings.train_file).name}

    def arguments(self) -> list[str]:
        """They go after the user's own, which they override."""
        keys: dict[str, object] = {f"metadata.{key}": value for key, value in self.origins().items()}
        keys["block_size"] = self.block_size
        if self.validation_file:
            keys["validation_file"] = str(self.validation_file)
        overrides = [f"--set={key}={json.dumps(value)}" for key, value in keys.items()]
        return [f"--model={self.model}", f"--data={self.train_file}", *overrides]

    def copy_to(self, folder: Path) -> None:
        """The folder gets a config.json with the whole run, and needs nothing outside itself."""
        folder = folder.resolve()
        draft = folder.with_name(f"{folder.name}.draft-{os.getpid()}")
        draft.mkdir(parents=True)
        fill_atomically(folder, draft, self._fill)

    def _fill(self, folder: Path) -> None:
        shutil.copytree(self.model, folder / "model")
        config = self.settings.config | {"model_name_or_path": "model", "block_size": self.block_size}
        config.pop("output_dir", None)
        for part, file in (("train", self.train_file), ("validation", self.validation_file)):
            if file:
                shutil.copyfile(file, folder / (part + file.suffix))
                config[f"{part}_file"] = part + file.suffix
        given = config.get("metadata")
        config["metadata"] = (given if isinstance(given, dict) else {}) | self.origins()
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
