"""What ./run bench trains. A workload is a folder, from which every contender reads the same weights and batches."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import torch
from peers import Mlp
from safetensors.torch import save_file
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Workload:
    title: str
    # The lengths of the rows in each step of a turn.
    steps: list[list[int]]
    # "mlp", the fields of a new GPT-2's config, or the name of a published one.
    model: str | dict
    # The part of each row that has no labels.
    prompt: float = 0
    # What a contender holds, roughly.
    gib: float = 0.5
    # Whether the rows are conversations that ./run finetune prepares, with the model. Only finetune trains that in C++.
    chat: bool = False

    @property
    def unit(self) -> str:
        return "steps" if self.model == "mlp" else "tokens"

    @property
    def units_in_a_turn(self) -> int:
        return len(self.steps) if self.model == "mlp" else sum(map(sum, self.steps))

    @property
    def samples_in_a_turn(self) -> int:
        return sum(map(len, self.steps))


SMALL = {"vocab_size": 256, "n_positions": 128, "n_embd": 128, "n_layer": 4, "n_head": 4}
GPT2 = "openai-community/gpt2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT_STEPS = [[192, 96, 144, 80], [128, 72, 176, 112]]
ROOT = Path(__file__).resolve().parents[3]
WORKLOADS = {
    "mlp": Workload("A 32-64-1 MLP at batch 8", [[1] * 8] * 1000, "mlp"),
    "small": Workload("A 4-layer, width-128 GPT-2 at 8 x 128", [[128] * 8] * 5, SMALL),
    "gpt2": Workload("GPT-2 124M at 2 x 128", [[128, 128]], GPT2, gib=3),
    "uneven": Workload("GPT-2 124M on uneven rows, half of each a prompt", [[128, 80], [48, 72]], GPT2, 0.5, gib=3),
    "chat": Workload("SmolLM2-135M-Instruct on 4 chat rows of 72 to 192 tokens", CHAT_STEPS, SMOLLM2, gib=5, chat=True),
    "chat_even": Workload("SmolLM2-135M-Instruct on 4 chat rows of 128 tokens", [[128] * 4], SMOLLM2, gib=5, chat=True),
}


def write_batches(folder: Path, batches):
    tensors = {}
    for index, (inputs, labels) in enumerate(batches):
        tensors |= {f"inputs.{index}": inputs, f"labels.{index}": labels}
    save_file(tensors, folder / "batches.safetensors")


def write_mlp(folder: Path):
    (folder / "model").mkdir()
    save_file(Mlp().state_dict(), folder / "model/model.safetensors")
    write_batches(folder, [(torch.randn(8, 32), torch.randn(8, 1)) for _ in range(1000)])


def write_gpt2(workload: Workload, folder: Path, turns: int, dropout: float):
    from transformers import GPT2Config, GPT2LMHeadModel
    from transformers.utils.logging import disable_progress_bar

    disable_progress_bar()
    changes = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), dropout)
    if isinstance(workload.model, dict):
        model = GPT2LMHeadModel(GPT2Config(**workload.model, **changes, bos_token_id=None, eos_token_id=None))
    else:
        model = GPT2LMHeadModel.from_pretrained(workload.model, **changes)
    model.save_pretrained(folder / "model")

    batches = []
    with (folder / "rows.jsonl").open("w") as rows:
        for lengths in workload.steps * turns:
            inputs = [torch.randint(model.config.vocab_size, (length,)) for length in lengths]
            labels = [ids.clone() for ids in inputs]
            for ids, row_labels in zip(inputs, labels, strict=True):
                row_labels[: max(1, int(workload.prompt * len(ids)))] = -100
                print(json.dumps({"input_ids": ids.tolist(), "labels": row_labels.tolist()}), file=rows)
            batches.append((pad_sequence(inputs, True, 0), pad_sequence(labels, True, -100)))
    write_batches(folder, batches)


def conversation(length: int, tokenizer, words) -> list[dict]:
    """Of exactly `length` tokens. The answer has two thirds of what the template leaves."""

    def saying(question: int, answer: int):
        turns = {"user": question, "assistant": answer}
        return [{"role": role, "content": "".join(islice(words, count))} for role, count in turns.items()]

    room = length - len(tokenizer.apply_chat_template(saying(1, 1))["input_ids"]) + 2
    return saying(room // 3, room - room // 3)


def write_chat(workload: Workload, folder: Path, turns: int):
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    (folder / "model").symlink_to(snapshot_download(workload.model, allow_patterns=["*.json", "*.safetensors"]))
    tokenizer = AutoTokenizer.from_pretrained(folder / "model")
    words = (f" {word}" for word in (ROOT / "LICENSE").read_text().split() if word.isalpha())
    one_token_words = cycle([word for word in words if len(tokenizer.tokenize(word)) == 1])
    lengths = [length for step in workload.steps * turns for length in step]
    chats = [{"messages": conversation(length, tokenizer, one_token_words)} for length in lengths]
    (folder / "chat.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))

    program = Path(os.environ["TORCHTALLY_BUILD"]) / "bin/finetune"
    script = [sys.executable, ROOT / "examples/finetune/prepare/main.py", program, folder / "cache"]
    arguments = ["--model", folder / "model", "--data", folder / "chat.jsonl", "--prepare-to", folder / "prepared"]
    subprocess.run([*script, *arguments], check=True, stdout=subprocess.DEVNULL)

    rows = [json.loads(line) for line in (folder / "prepared/train.jsonl").read_text().splitlines()]
    if [len(row["input_ids"]) for row in rows] != lengths:
        sys.exit("bench: the chat rows do not have the workload's lengths")

    def padded(step, key, filler):
        return pad_sequence([torch.tensor(row[key]) for row in step], True, filler)

    size = len(workload.steps[0])
    steps = [rows[start : start + size] for start in range(0, len(rows), size)]
    write_batches(folder, [(padded(step, "input_ids", 0), padded(step, "labels", -100)) for step in steps])


def write(workload: Workload, folder: Path, turns: int, dropout: float):
    """config.json is one for finetune, and the other contenders take their settings from it."""
    torch.manual_seed(0)
    if workload.model == "mlp":
        write_mlp(folder)
    elif workload.chat:
        write_chat(workload, folder, turns)
    else:
        write_gpt2(workload, folder, turns, dropout)
    config = {
        "model_name_or_path": "prepared/model" if workload.chat else "model",
        "train_file": "prepared/train.jsonl" if workload.chat else "rows.jsonl",
        "device": "cpu",
        "shuffle": False,
        "per_device_train_batch_size": len(workload.steps[0]),
        "max_steps": turns * len(workload.steps),
        "logging_steps": len(workload.steps),
        "max_grad_norm": 0 if workload.model == "mlp" else 1,
        "lr_scheduler_type": "constant",
        "learning_rate": 5e-5,
        "weight_decay": 0.01,
    }
    (folder / "config.json").write_text(json.dumps(config))
