"""The model that the user named: its files, its config and its tokenizer. No code that comes with it is run."""

import re
from functools import cached_property
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError
from messages import InputError, reason_of
from program import Settings
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase

# By name, because the user's data may lie in the same folder.
SMALL_FILES = (
    "*.index.json",
    "*.model",
    "*.tiktoken",
    "added_tokens.json",
    "additional_chat_templates/*.jinja",
    "chat_template.*",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tekken.json",
    "tokenizer*.json",
    "vocab.*",
)
# What is downloaded, in the order that transformers prefers.
WEIGHTS_FILES = ("model*.safetensors", "pytorch_model*.bin")
TOKENIZER_FILES = (
    "sentencepiece.bpe.model",
    "spiece.model",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
)
ANY_LENGTH = 2**31 - 1


def download(name: str, with_weights: bool) -> Path:
    def fetch(*patterns: str) -> Path:
        return Path(snapshot_download(name, allow_patterns=list(patterns), ignore_patterns=["*/*.json", "*/*.txt"]))

    try:
        folder = fetch(*SMALL_FILES)
        for pattern in WEIGHTS_FILES if with_weights else ():
            if any(fetch(pattern).glob(pattern)):
                break
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError, httpx.HTTPError) as error:
        problem = f"the model '{name}' is no folder, and the Hugging Face Hub did not give it"
        raise InputError(f"{problem}: {reason_of(error)}") from error
    return folder


def find_folder(settings: Settings) -> Path:
    folder = Path(settings.model_folder)
    if folder.is_dir():
        return folder
    if folder.exists() or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", settings.model_name):
        found = "a file" if folder.exists() else "not there"
        raise InputError(f"expected a model's folder or its name on the Hugging Face Hub, but '{folder}' is {found}")
    return download(settings.model_name, with_weights=not settings.from_scratch)


class Source:
    def __init__(self, settings: Settings) -> None:
        self.name = settings.model_name
        self.folder = find_folder(settings)
        self.config = self._read_config()
        text_config = self.config.get_text_config(decoder=True)
        self.vocab_size: int = text_config.vocab_size
        positions = getattr(text_config, "max_position_embeddings", None) or getattr(text_config, "max_seq_len", 0)
        self.positions: int = positions if positions and positions > 0 else ANY_LENGTH
        self.has_tokenizer = any((self.folder / name).exists() for name in TOKENIZER_FILES)

    def small_files(self) -> list[Path]:
        return self._matching(SMALL_FILES)

    def weights_files(self) -> list[Path]:
        return self._matching(("*.safetensors", "pytorch_model*.bin"))

    @cached_property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        if not self.has_tokenizer:
            advice = "put its files into that folder, or set text_as_bytes=true if the model's tokens are bytes"
            raise InputError(f"text needs a tokenizer, and '{self.name}' has none; {advice}")
        try:
            return AutoTokenizer.from_pretrained(self.folder, trust_remote_code=False)
        except Exception as error:  # Each kind of damage has a type of its own.
            raise InputError(f"cannot load the tokenizer of '{self.name}': {reason_of(error)}") from error

    def _matching(self, patterns: tuple[str, ...]) -> list[Path]:
        return [path for pattern in patterns for path in self.folder.glob(pattern) if path.is_file()]

    def _read_config(self) -> PreTrainedConfig:
        if not (self.folder / "config.json").is_file():
            raise InputError(f"expected a config.json in '{self.name}', got none")
        try:
            config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise InputError(f"'{self.name}' needs Python code of its own, which is never run") from error
            raise InputError(f"cannot read the config.json of '{self.name}': {reason_of(error)}") from error
        if config.is_encoder_decoder or not hasattr(config.get_text_config(decoder=True), "vocab_size"):
            raise InputError(f"expected a causal language model, but '{self.name}' is of the type {config.model_type}")
        if getattr(config, "quantization_config", None):
            raise InputError(f"expected weights that can be trained, but '{self.name}' has a quantization_config")
        return config
