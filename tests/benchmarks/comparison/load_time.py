"""./run bench load_time: fetches two published files of weights, and runs load_time_benchmark.cpp on them."""

import os
from pathlib import Path

from huggingface_hub import hf_hub_download

MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2"]

if __name__ == "__main__":
    program = Path(os.environ["TORCHTALLY_BUILD"]) / "tests/bin/load_time_benchmark"
    files = [hf_hub_download(model, "model.safetensors") for model in MODELS]
    os.execv(program, [str(program), *files])
