"""./run finetune from end to end, against transformers and Hugging Face's Trainer."""

import json
import shlex
import signal
import subprocess
import sys
import time

import pytest
import torch
from finetune_kit import ROOT, SCRIPT, chat, prepare_to, read_rows, save_model, save_tokenizer, write_rows
from test_finetune import collate, load_whole
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

ROWS = [
    {"messages": chat("May I copy the Work?", "You may reproduce and distribute copies.", "Thanks", "Welcome")},
    {"prompt": "Licensed under", "completion": " the License"},
    {"input_ids": [5, 6, 7, 8, 9, 10], "labels": [-100, -100, 7, -100, 9, -100]},
    {"input_ids": [11, 12], "labels": [-100, 12]},
]
# Between them they have each form of graph, and each thing that may lie between the states and the loss.
MODELS = {
    "llama": ("packed", {}),
    "granite": ("packed", {"logits_scaling": 4.0, "tie_word_embeddings": True, "attention_dropout": 1e-12}),
    "mixtral": ("packed", {"sliding_window": 40, "num_local_experts": 4, "num_hidden_layers": 1}),
    "gptj": ("padded", {"rotary_dim": 4, "num_hidden_layers": 1}),  # Its head has a bias.
    "gemma2": ("loss", {"head_dim": 8, "initializer_range": 0.02, "num_hidden_layers": 1}),
}


def records(folder, kind="train"):
    return [record for record in read_rows(folder / "metrics.jsonl") if record["kind"] == kind]


def test_smollm2_learns_chat_rows_as_under_hugging_faces_trainer(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    system = [{"role": "system", "content": "Be brief."}]
    chats = [
        chat("What is 2 + 2?", "It is 4."),
        system + chat("Name a colour.", "Teal.", "Another?", "Ochre, which is made from clay."),
        system + chat("Translate 'cat' into French.", "Chat."),
        system + chat("Hello", "Hello! What can I do for you today?"),
    ]
    settings = {"max_steps": 5, "per_device_train_batch_size": 2, "weight_decay": 0.01, "logging_steps": 1}
    data = write_rows(tmp_path / "chat.jsonl", [{"messages": each} for each in chats])
    command = [ROOT / "run", "finetune", "--model", name, "--data", data, "--output-dir", tmp_path / "ours", "--set"]
    overrides = [f"{key}={value}" for key, value in settings.items()]
    subprocess.run(["bash", *command, *overrides, "shuffle=false", "device=cpu"], check=True)

    # The labels are found in another way: by marks, put into the template for transformers.
    tokenizer = AutoTokenizer.from_pretrained(name)
    turn = "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    answer = "{{'<|im_start|>assistant\n'}}{% generation %}{{message['content']}}<|im_end|>{% endgeneration %}{{'\n'}}"
    marked = tokenizer.chat_template.replace(
        turn, "{% if message['role'] == 'assistant' %}" + answer + "{% else %}" + turn + "{% endif %}"
    )
    rows = []
    for each in chats:
        row = tokenizer.apply_chat_template(each, chat_template=marked, return_assistant_tokens_mask=True)
        pairs = zip(row["input_ids"], row["assistant_masks"], strict=True)
        rows.append({"input_ids": row["input_ids"], "labels": [token if kept else -100 for token, kept in pairs]})
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(tmp_path / "theirs", train_sampling_strategy="sequential", **settings, **quiet)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        untuned = model(**collate(rows[:1])).logits
    trainer = Trainer(model, arguments, train_dataset=rows, data_collator=collate)
    trainer.train()

    ours = [record["loss"] for record in records(tmp_path / "ours")]
    theirs = [record["loss"] for record in trainer.state.log_history[:5]]
    print("Largest difference:", max(abs(one - other) for one, other in zip(ours, theirs, strict=True)))
    assert ours == pytest.approx(theirs, abs=1e-3)
    saved = AutoTokenizer.from_pretrained(tmp_path / "ours/model")
    assert saved.apply_chat_template(chats[1])["input_ids"] == rows[1]["input_ids"]
    with torch.no_grad():
        tuned = model.eval()(**collate(rows[:1])).logits
        torch.testing.assert_close(
            load_whole(tmp_path / "ours/model")(**collate(rows[:1])).logits, tuned, rtol=0, atol=1e-2
        )
    assert (untuned - tuned).abs().max() > 1


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("finetune")


@pytest.fixture(scope="module")
def prepared(program, home):
    """Gives a family's prepared folder. Its model is in home/family."""

    def get(family: str):
        folder = home / f"{family}-prepared"
        if not folder.exists():
            save_model(home / family, family, **MODELS[family][1])
            save_tokenizer(home / family)
            data = write_rows(home / "rows.jsonl", ROWS)
            settings = ["--set", f"validation_file={data}", "shuffle=false", "device=cpu", "logging_steps=1"]
            arguments = ["--model", home / family, "--data", data, *settings]
            assert prepare_to(folder, program("finetune"), home / "cache", *arguments) == 0
        return folder

    return get


@pytest.fixture
def train(program, tmp_path):
    def run(folder, **settings):
        overrides = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        command = [program("finetune"), "--config", folder / "config.json", "--output-dir", tmp_path / "out"]
        subprocess.run([*command, *overrides], check=True)
        return tmp_path / "out"

    return run


@pytest.mark.parametrize("family", MODELS)
def test_a_family_has_transformers_gradients_and_evaluation(prepared, train, home, family):
    folder = prepared(family)
    assert json.loads((folder / "model/export.json").read_text())["form"] == MODELS[family][0]
    # With these, AdamW takes g / (|g| + 1) from each weight.
    settings = {"max_steps": 1, "learning_rate": 1, "adam_epsilon": 1, "max_grad_norm": 0}
    out = train(folder, **settings, eval_steps=1, per_device_eval_batch_size=1)

    batch = collate(read_rows(folder / "train.jsonl"))
    model = load_whole(home / family)
    loss = model(**batch).loss
    loss.backward()
    assert records(out)[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    tuned = load_whole(out / "model")
    expected = {name: weight - weight.grad / (weight.grad.abs() + 1) for name, weight in model.named_parameters()}
    torch.testing.assert_close(dict(tuned.named_parameters()), expected, rtol=0, atol=1e-5)
    assert records(out, "eval")[0]["eval_loss"] == pytest.approx(tuned(**batch).loss.item(), rel=1e-5)
    assert AutoTokenizer.from_pretrained(out / "model").chat_template


def test_only_a_model_with_dropout_has_a_second_graph(prepared):
    assert [(prepared(family) / "model/eval.pt2").exists() for family in ("llama", "granite")] == [False, True]


def test_lora_is_merged_into_the_queries_and_values(prepared, train, home):
    out = train(prepared("granite"), lora={"rank": 2, "alpha": 8}, max_steps=5, learning_rate=0.02, eval_steps=5)
    start, merged = load_whole(home / "granite"), load_whole(out / "model")
    batch = collate(read_rows(prepared("granite") / "train.jsonl"))
    assert records(out, "eval")[0]["eval_loss"] == pytest.approx(merged(**batch).loss.item(), rel=1e-5)
    assert merged(**batch).loss < start(**batch).loss - 0.02
    for name, weight in merged.named_parameters():
        rank = torch.linalg.matrix_rank(torch.atleast_2d(weight - start.get_parameter(name)), rtol=1e-4)
        assert rank == (2 if "q_proj" in name or "v_proj" in name else 0), name


@pytest.mark.parametrize(
    ("family", "settings"), [*((family, {}) for family in MODELS), ("granite", {"lora": True, "bf16": True})]
)
def test_gradient_checkpointing_trains_the_same_bits(prepared, train, family, settings):
    results = []
    for is_on in (False, True):
        out = train(prepared(family), **settings, max_steps=3, overwrite_output_dir=True, gradient_checkpointing=is_on)
        metrics = json.loads((out / "train_output.json").read_text())["metrics"]
        assert ("hfu" in metrics) == is_on
        results.append((metrics["total_flops"], (out / "model/model.safetensors").read_bytes()))
    assert results[0] == results[1]


def test_rotary_angles_stay_float32_under_autocast(prepared, train, home, tmp_path):
    ids = torch.randint(320, (512,), generator=torch.Generator().manual_seed(0)).tolist()
    row = {"input_ids": ids, "labels": [-100] * 500 + ids[500:]}
    out = train(prepared("llama"), train_file=str(write_rows(tmp_path / "long.jsonl", [row])), bf16=True, max_steps=1)
    with torch.autocast("cpu", torch.bfloat16):
        loss = load_whole(home / "llama")(**collate([row])).loss
    assert records(out)[0]["loss"] == pytest.approx(loss.item(), abs=5e-3)


def test_a_prepared_folder_trains_anywhere_by_the_command_that_is_printed(prepared, program, home, tmp_path, capfd):
    prepared("llama")
    (tmp_path / "configs").mkdir()
    write_rows(tmp_path / "rows.jsonl", ROWS)
    (tmp_path / "configs/run.yaml").write_text(f"model_name_or_path: {home}/llama\ntrain_file: ../rows.jsonl\n")
    arguments = ["--config", tmp_path / "configs/run.yaml", "--set", "max_steps=2"]
    capfd.readouterr()
    assert prepare_to(tmp_path / "here", program("finetune"), home / "cache", *arguments) == 0
    printed = capfd.readouterr()
    assert "exporting" not in printed.err
    assert prepare_to(tmp_path / "here", program("finetune"), home / "cache", *arguments) == 2

    moved = (tmp_path / "here").rename(tmp_path / "there")
    (tmp_path / "rows.jsonl").unlink()
    assert not any(path.is_symlink() for path in moved.rglob("*"))
    command = shlex.split(printed.out.replace(str(tmp_path / "here"), str(moved)))
    hidden = (home / "cache").rename(home / "hidden")
    try:
        subprocess.run(command, check=True, env={})
    finally:
        hidden.rename(home / "cache")
    assert records(moved / "output", "summary")[0]["step"] == 2
    load_whole(moved / "output/model")


def test_a_signal_reaches_the_program_and_the_run_resumes(prepared, train, program, home, tmp_path):
    folder = prepared("granite")
    settings = {"max_steps": 10**6, "lr_scheduler_type": "constant", "lora": "true", "resume_from_checkpoint": "true"}
    settings |= {"shuffle": "false", "device": "cpu", "logging_steps": 1, "learning_rate": 0.01}
    script = [sys.executable, SCRIPT / "main.py", program("finetune"), home / "cache"]
    arguments = ["--model", home / "granite", "--data", home / "rows.jsonl", "--output-dir", tmp_path / "out"]
    log = tmp_path / "out/metrics.jsonl"
    with subprocess.Popen([*script, *arguments, "--set", *(f"{key}={each}" for key, each in settings.items())]) as job:
        while job.poll() is None and not (log.exists() and '"loss"' in log.read_text()):
            time.sleep(0.02)
        job.send_signal(signal.SIGTERM)
    assert job.returncode == 75

    settings["max_steps"] = records(tmp_path / "out")[-1]["step"] + 3
    resumed = train(folder, **settings).rename(tmp_path / "resumed")
    unbroken = train(folder, **settings)
    assert [record["loss"] for record in records(resumed)] == [record["loss"] for record in records(unbroken)]
    assert (resumed / "model/model.safetensors").read_bytes() == (unbroken / "model/model.safetensors").read_bytes()


def test_text_for_a_gpt2_is_refused_with_a_command_that_works(program, tmp_path):
    save_model(tmp_path / "my model", "gpt2")
    tokenizer = save_tokenizer(tmp_path / "my model")
    (tmp_path / "a.txt").write_text("The License and the Work\n")
    arguments = ["--model", tmp_path / "my model", "--data", tmp_path / "a.txt", "--output-dir", tmp_path / "out"]
    refused = subprocess.run([program("finetune"), *arguments, "--set", "max_steps=1"], capture_output=True, text=True)
    assert refused.returncode == 2
    subprocess.run(["bash", *shlex.split(refused.stderr.splitlines()[-1])], check=True, cwd=ROOT)
    assert records(tmp_path / "out", "summary")[0]["num_input_tokens_seen"] == len(
        tokenizer.encode("The License and the Work\n")
    )


@pytest.mark.parametrize(
    ("family", "changes", "problem"),
    [
        ("bert", {}, "see later ones"),
        ("llama", {"num_hidden_layers": 3}, "lacks 9 weights"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}, "code of its own"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused(program, tmp_path, capfd, family, changes, problem):
    save_model(tmp_path / "model", family)
    config = tmp_path / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    arguments = ["--model", tmp_path / "model", "--data", write_rows(tmp_path / "rows.jsonl", ROWS[2:])]
    assert prepare_to(tmp_path / "prepared", program("finetune"), tmp_path / "cache", *arguments) == 2
    assert problem in capfd.readouterr().err
