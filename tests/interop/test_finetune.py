"""finetune against Hugging Face's Trainer, transformers' GPT-2 and PyTorch's FlopCounterMode."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence
from torch.utils.flop_counter import FlopCounterMode
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainingArguments,
)

NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
TINY = {"vocab_size": 64, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}


@pytest.fixture
def finetune(program, tmp_path):
    """Runs the program, and returns its records by kind. The model is then in tmp_path/out/model."""

    def run(model: Path, rows, **settings):
        (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        config = {"model_name_or_path": str(model), "train_file": "rows.jsonl", "shuffle": False, "device": "cpu"}
        (tmp_path / "run.json").write_text(json.dumps(config | {"logging_steps": 1} | settings))
        command = [program("finetune"), "--config", tmp_path / "run.json", "--output-dir", tmp_path / "out"]
        subprocess.run(command, check=True)
        records = [json.loads(line) for line in (tmp_path / "out/metrics.jsonl").read_text().splitlines()]
        return {kind: [record for record in records if record["kind"] == kind] for kind in ("train", "eval", "summary")}

    return run


def as_row(ids):
    """Hugging Face counts a row's first label, which has no loss, unless it is masked."""
    return {"input_ids": ids, "labels": [-100, *ids[1:]]}


def collate(rows):
    def padded(values, filler):
        return pad_sequence([torch.tensor(value) for value in values], batch_first=True, padding_value=filler)

    return {
        "input_ids": padded([row["input_ids"] for row in rows], 0),
        "attention_mask": padded([[1] * len(row["input_ids"]) for row in rows], 0),
        "labels": padded([row["labels"] for row in rows], -100),
    }


def load_whole(folder):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def tiny_model(folder, **changes):
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**TINY | NO_DROPOUT | changes))
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.1 * torch.randn_like(weight))  # Or biases and norms would all be alike.
    model.save_pretrained(folder)
    return model


def tiny_rows():
    generator = torch.Generator().manual_seed(0)
    return [as_row(torch.randint(64, (length,), generator=generator).tolist()) for length in (16, 5, 11, 2)]


def test_distilgpt2_learns_as_under_hugging_faces_trainer(finetune, source_dir, tmp_path):
    files = [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer*.json",
        "vocab.json",
        "merges.txt",
    ]
    published = Path(snapshot_download("distilbert/distilgpt2", allow_patterns=files))
    start = tmp_path / "start"
    start.mkdir()
    for path in published.iterdir():
        if path.name != "config.json":
            (start / path.name).symlink_to(path)
    (start / "config.json").write_text(json.dumps(json.loads((published / "config.json").read_text()) | NO_DROPOUT))

    tokenizer = AutoTokenizer.from_pretrained(start)
    paragraphs = [" ".join(text.split()) for text in (source_dir / "LICENSE").read_text().split("\n\n")]
    rows = [as_row(tokenizer(text)["input_ids"][:48]) for text in paragraphs if len(text) > 40][:20]
    settings = {"max_steps": 10, "per_device_train_batch_size": 2, "warmup_steps": 2, "weight_decay": 0.01}
    ours = finetune(start, rows, **settings)["train"]

    arguments = TrainingArguments(
        tmp_path / "theirs",
        **settings,
        logging_steps=1,
        train_sampling_strategy="sequential",
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(AutoModelForCausalLM.from_pretrained(start), arguments, train_dataset=rows, data_collator=collate)
    trainer.train()
    theirs = trainer.state.log_history[:10]
    print("Losses differ by", max(abs(a["loss"] - b["loss"]) for a, b in zip(ours, theirs, strict=True)))
    assert [record["loss"] for record in ours] == pytest.approx([record["loss"] for record in theirs], abs=1e-3)

    prompt = AutoTokenizer.from_pretrained(tmp_path / "out/model")("Licensed under the Apache", return_tensors="pt")
    assert prompt["input_ids"][0].tolist() == tokenizer("Licensed under the Apache")["input_ids"]
    with torch.no_grad():
        tuned = trainer.model.eval()(**prompt).logits
        loaded = load_whole(tmp_path / "out/model")(**prompt).logits
        untuned = AutoModelForCausalLM.from_pretrained(start)(**prompt).logits
    print("Logits differ by", (loaded - tuned).abs().max().item())
    torch.testing.assert_close(loaded, tuned, rtol=1e-4, atol=1e-3)
    assert (untuned - tuned).abs().max() > 0.5


ACTIVATIONS = (
    "gelu gelu_python gelu_fast gelu_accurate gelu_pytorch_tanh gelu_python_tanh quick_gelu relu relu2 leaky_relu "
    "silu swish mish tanh"
)


@pytest.mark.parametrize(
    "changes",
    [
        {"tie_word_embeddings": False},
        {"n_inner": 24, "layer_norm_epsilon": 0.1},
        {"scale_attn_weights": False},
        {"attn_pdrop": 1e-12, "embd_pdrop": 1e-12, "resid_pdrop": 1e-12},  # Dropout's code, with nothing dropped.
        {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True},
        *({"activation_function": name} for name in ACTIVATIONS.split()),
    ],
    ids=str,
)
def test_each_field_of_the_config_has_its_effect(finetune, tmp_path, changes):
    model = tiny_model(tmp_path / "start", **changes)
    loss = model(**collate(tiny_rows())).loss
    loss.backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    (record,) = finetune(tmp_path / "start", tiny_rows(), max_steps=1)["train"]
    assert (record["loss"], record["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-5)
    load_whole(tmp_path / "out/model")


@pytest.mark.parametrize("form", ["bare", "both tied names", "bfloat16 shards"])
def test_each_form_of_published_weights_loads(finetune, tmp_path, form):
    model = tiny_model(tmp_path / "start")
    file = tmp_path / "start/model.safetensors"
    if form == "bare":
        masks = {"h.0.attn.bias": torch.ones(1, 1, 16, 16).tril(), "h.0.attn.masked_bias": torch.tensor(-1e4)}
        save_file(model.transformer.state_dict() | masks, file)
    elif form == "both tied names":
        save_file(load_file(file) | {"lm_head.weight": model.lm_head.weight.detach().clone()}, file)
    else:
        file.unlink()
        model.bfloat16().save_pretrained(tmp_path / "start", max_shard_size=10_000)
    finetune(tmp_path / "start", tiny_rows(), max_steps=1, learning_rate=0)
    torch.testing.assert_close(
        load_whole(tmp_path / "out/model").state_dict(), model.float().state_dict(), rtol=0, atol=0
    )


def test_transformers_loads_the_merged_lora_model(finetune, tmp_path):
    start = tiny_model(tmp_path / "start")
    settings = {"max_steps": 5, "learning_rate": 0.01, "validation_file": "rows.jsonl", "eval_steps": 5}
    (evaluation,) = finetune(tmp_path / "start", tiny_rows(), lora={"rank": 2, "alpha": 8}, **settings)["eval"]
    merged = load_whole(tmp_path / "out/model")
    batch = collate(tiny_rows())
    assert merged(**batch).loss.item() == pytest.approx(evaluation["eval_loss"], rel=1e-5)
    assert evaluation["eval_loss"] < start(**batch).loss.item() - 0.1
    update = merged.transformer.h[0].attn.c_attn.weight - start.transformer.h[0].attn.c_attn.weight
    assert torch.linalg.matrix_rank(update, rtol=1e-4) == 2


class LowRank(torch.nn.Module):
    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(base.nx, rank, bias=False)
        self.up = torch.nn.Linear(rank, base.nf, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def prompted_rows():
    """With labels missing at a row's start, in its middle, at its end, and everywhere."""
    rows = tiny_rows()
    for row, masked in zip(rows, ([1, 2, 3, 8, 14, 15], [1], [], [1]), strict=True):
        for position in masked:
            row["labels"][position] = -100
    return rows


@pytest.mark.parametrize("attn_pdrop", [0, 1e-12])
@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_skipping_what_has_no_label_changes_no_gradient(finetune, tmp_path, tied, attn_pdrop):
    model = tiny_model(tmp_path / "start", tie_word_embeddings=tied, attn_pdrop=attn_pdrop)
    model(**collate(prompted_rows())).loss.backward()
    # With these, AdamW takes g / (|g| + 1) from each weight.
    finetune(tmp_path / "start", prompted_rows(), max_steps=1, learning_rate=1, adam_epsilon=1, max_grad_norm=0)
    ours = dict(load_whole(tmp_path / "out/model").named_parameters())
    theirs = {name: weight - weight.grad / (weight.grad.abs() + 1) for name, weight in model.named_parameters()}
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)


def test_autocast_trains_as_in_transformers(finetune, tmp_path):
    model = tiny_model(tmp_path / "start")
    batch = collate(prompted_rows())
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(**batch).loss
    loss.backward()
    norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
    records = finetune(tmp_path / "start", prompted_rows(), max_steps=2, bf16=True)
    first = records["train"][0]
    assert (first["loss"], first["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=2e-2)
    assert records["summary"][0]["peak_flops_precision"] == "bf16"


@pytest.mark.parametrize("attn_pdrop", [0, 0.1])
@pytest.mark.parametrize("lora", [None, {"rank": 4}], ids=["full", "lora"])
def test_total_flops_equal_flop_counter_mode(finetune, tmp_path, lora, attn_pdrop):
    tiny_model(tmp_path / "start", attn_pdrop=attn_pdrop)
    # Eager attention is the peer: the counter charges a fused kernel's backward for recomputing, or misses it.
    model = GPT2LMHeadModel.from_pretrained(tmp_path / "start", attn_implementation="eager")
    if lora:
        model.requires_grad_(False)
        for block in model.transformer.h:
            block.attn.c_attn = LowRank(block.attn.c_attn, lora["rank"])

    # The peer is given the work that finetune does: each row up to its last label, and logits for the labels alone.
    rows = prompted_rows()[:3]
    lengths = []
    with FlopCounterMode(display=False) as counter:
        for row in rows:
            labelled = torch.tensor(row["labels"][1:]).ne(-100).nonzero().flatten()
            lengths.append(labelled[-1].item() + 1)
            model(torch.tensor([row["input_ids"][: lengths[-1]]]), logits_to_keep=labelled).logits.sum().backward()
    # Attention alone sees the rows padded to the longest.
    padding = 12 * TINY["n_layer"] * TINY["n_embd"] * sum(max(lengths) ** 2 - length**2 for length in lengths)
    (summary,) = finetune(tmp_path / "start", rows, num_train_epochs=3, lora=lora)["summary"]
    assert summary["total_flops"] == 3 * (counter.get_total_flops() + padding)
