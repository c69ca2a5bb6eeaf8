"""What ./run finetune makes of each form of data, and when it may use its cache."""

import json
import os
from itertools import count, groupby

import pytest
from finetune_kit import ROOT, SCRIPT, TEMPLATE, chat, prepare_to, read_rows, save_tokenizer, write_rows
from transformers import AutoTokenizer, GPT2Config


@pytest.fixture
def model(tmp_path):
    """A GPT-2, which needs no export."""
    GPT2Config(vocab_size=320, n_positions=2048).save_pretrained(tmp_path / "model")
    save_tokenizer(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def prepare(program, model, tmp_path):
    """Gives the prepared rows, or None where the script refuses the data."""
    numbers = count()

    def run(data, *settings):
        file = write_rows(tmp_path / "data.jsonl", data) if isinstance(data, list) else data
        folder = tmp_path / f"prepared-{next(numbers)}"
        arguments = ["--model", model, "--data", file, "--set", "from_scratch=true", *settings]
        status = prepare_to(folder, program("finetune"), tmp_path / "cache", *arguments)
        assert (status, folder.exists()) in ((0, True), (2, False))
        return read_rows(folder / "train.jsonl") if status == 0 else None

    return run


def shown(model, rows):
    """Each row as text, with what has a loss in brackets."""
    tokenizer = AutoTokenizer.from_pretrained(model)

    def show(row):
        assert all(label in (-100, token) for token, label in zip(row["input_ids"], row["labels"], strict=True))
        for has_loss, run in groupby(zip(row["input_ids"], row["labels"], strict=True), lambda pair: pair[1] != -100):
            text = tokenizer.decode([token for token, _ in run])
            yield f"«{text}»" if has_loss else text

    return ["".join(show(row)) for row in rows]


def test_each_form_of_row_has_its_loss_where_it_belongs(prepare, model):
    rows = [
        {"text": "café", "messages": None, "id": 7},
        {"prompt": "Who is ", "completion": "the author"},
        {"messages": [{"role": "system", "content": "Be brief"}, *chat("yes", "yes", "And?", "no")]},
        {"prompt": chat("a", "b", "c"), "completion": [{"role": "assistant", "content": "d"}]},
        {"input_ids": [1, 2, 3, 1], "labels": [-100, -100, 3, -100], "attention_mask": [0, 1, 1, 0], "text": "x"},
    ]
    assert shown(model, prepare(rows)) == [
        "<s>«café</s>»",
        "<s>Who is« the author</s>»",
        "<s><turn>system\nBe brief<end>\n<turn>user\nyes<end>\n<turn>assistant\n«yes<end>»\n"
        "<turn>user\nAnd?<end>\n<turn>assistant\n«no<end>»\n",
        "<s><turn>user\na<end>\n<turn>assistant\nb<end>\n<turn>user\nc<end>\n<turn>assistant\n«d<end>»\n",
        "<turn>«<end>»",
    ]


TEMPLATES = {
    "no generation prompt": (
        "{% for m in messages %}{{ m.role }}:{{ m.content | trim }}</s>{% endfor %}",
        "user:a</s>assistant:«b</s>»user:c</s>assistant:«d</s>»",
    ),
    "no end token": (
        "{% for m in messages %}{{ m.role + ':' + m.content + '\n' }}{% endfor %}"
        "{{ 'assistant:' * add_generation_prompt }}",
        "user:a\nassistant:«b\n»user:c\nassistant:«d\n»",
    ),
    "thoughts in the last turn": (
        "{% for m in messages %}<turn>{{ m.role[0] }}:{{ '(hm)' if loop.last and m.role == 'assistant' }}"
        "{{ m.content }}<end>{% endfor %}{{ '<turn>a:' if add_generation_prompt }}",
        "<turn>u:a<end><turn>a:«b<end>»<turn>u:c<end><turn>a:«(hm)d<end>»",
    ),
    "a note before the last question, and an end of text": (
        "{% for m in messages %}{{ '!' if loop.revindex <= 2 and m.role == 'user' }}[{{ m.content }} <end>{% endfor %}"
        "{{ '[' if add_generation_prompt else '</s>' }}",
        "[a <end>[«b <end>»![c <end>[«d <end>»</s>",
    ),
    "marks": (
        "{% for m in messages %}<turn>{% if m.role == 'user' %}{{ m.content }}{% else %}"
        "{% generation %}{{ m.content }}<end>{% endgeneration %}{% endif %}{% endfor %}",
        "<turn>a<turn>«b<end>»<turn>c<turn>«d<end>»",
    ),
}


@pytest.mark.parametrize("kind", TEMPLATES)
def test_answers_are_found_in_any_template(prepare, model, kind):
    template, expected = TEMPLATES[kind]
    save_tokenizer(model, template)
    assert shown(model, prepare([{"messages": chat("a", "b", "c", "d")}])) == [expected]


def test_a_call_of_a_tool_is_an_answer(prepare, model):
    save_tokenizer(model, TEMPLATE.replace("{{ m.content }}", "{{ m.content }}{{ m.tool_calls | join('<s>') }}"))
    messages = [*chat("a"), {"role": "assistant", "content": None, "tool_calls": ["f", "g"]}]
    assert shown(model, prepare([{"messages": messages}])) == ["<s><turn>user\na<end>\n<turn>assistant\n«f<s>g<end>»\n"]


def test_tools_keep_the_order_of_their_keys_and_must_be_written(prepare, model, capfd):
    call = {"zip": "1", "days": 2}
    rows = [{"messages": [*chat("a"), {"role": "assistant", "tool_calls": [call]}]}]
    assert prepare(rows) is None
    assert "data.jsonl:1: the model's chat template leaves out the tool_calls" in capfd.readouterr().err
    save_tokenizer(model, TEMPLATE.replace("{{ m.content }}", "{{ m.tool_calls | default([]) | tojson }}"))
    assert f"«{json.dumps([call])}<end>»" in shown(model, prepare(rows))[0]


def test_no_loss_is_on_a_prompts_last_blanks_or_an_answer_of_no_weight(prepare, model):
    unwanted = {"role": "assistant", "content": "b", "weight": 0}
    rows = [{"prompt": "<s>Q    ", "completion": "Yes"}, {"messages": [*chat("a"), unwanted, *chat("c", "d")]}]
    completion, conversation = shown(model, prepare(rows))
    assert completion == "<s>Q    «Yes</s>»"
    assert conversation.count("«") == 1


def test_a_piped_config_or_an_unknown_callback_is_refused_at_once(prepare, tmp_path, capfd):
    os.mkfifo(tmp_path / "pipe")
    assert prepare([{"text": "a"}], "--config", tmp_path / "pipe") is None
    assert "is a pipe" in capfd.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        prepare([{"text": "a"}], "callbacks.progres=true")
    assert not (tmp_path / "cache").exists()


def test_plain_text_is_one_stream_in_blocks(prepare, model, monkeypatch):
    expected = AutoTokenizer.from_pretrained(model).encode((ROOT / "LICENSE").read_text())
    rows = prepare(ROOT / "LICENSE")
    assert {len(row["input_ids"]) for row in rows[:-1]} == {1024}
    assert [token for row in rows for token in row["input_ids"]] == expected
    monkeypatch.setattr("row_forms.PART_CHARACTERS", 100)
    assert [token for row in prepare(ROOT / "LICENSE", "block_size=1000") for token in row["input_ids"]] == expected


def test_long_rows_are_cut_and_rows_without_labels_left_out_with_a_count(prepare, capfd):
    rows = [{"input_ids": list(range(3000))[:300] * 10}, {"prompt": "x" * 9, "completion": "y"}, {"text": " "}]
    for _ in ("made", "cached"):
        assert prepare(rows, "block_size=8") == [{"input_ids": list(range(8)), "labels": list(range(8))}]
        assert "2 rows cut at block_size 8 (2,996 tokens lost); 2 rows left out" in capfd.readouterr().err
    assert prepare(rows[1:], "block_size=8") is None
    assert "raise block_size" in capfd.readouterr().err
    assert prepare(rows, "block_size=2049") is None
    assert "at most 2048" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"question": "\x1b[2J\u202e"}, 'expected an object with "text", "prompt" and "completion", "messages" or'),
        ({"prompt": "a"}, "expected an object with"),
        ("words", "expected an object with"),
        ({"text": ["a"]}, "text: expected text"),
        ({"prompt": "a", "completion": 4}, "completion: expected text, got 4"),
        ({"messages": "a"}, "messages: expected a list"),
        ({"messages": [*chat("a"), {"from": "gpt"}]}, 'messages[1]: expected an object with "role"'),
        ({"messages": [{"role": "user"}]}, "messages[0].content: expected text, got null"),
    ],
    ids=str,
)
def test_a_row_of_no_known_form_is_named_by_its_line(prepare, tmp_path, capfd, row, problem):
    (tmp_path / "bad.jsonl").write_text('{"text": "a"}\n\n' + json.dumps(row))
    assert prepare(tmp_path / "bad.jsonl") is None
    message = capfd.readouterr().err
    assert f"bad.jsonl:3: {problem}" in message
    assert message.strip().isprintable()
    assert [path for path in (tmp_path / "cache").iterdir() if path.is_dir()] == []


def test_messages_need_a_template_that_takes_them(prepare, model, capfd):
    save_tokenizer(model, "{{ raise_exception('Roles must alternate') }}")
    assert prepare([{"messages": chat("a", "b")}]) is None
    assert "data.jsonl:1: the model's chat template refuses these messages: Roles must" in capfd.readouterr().err
    (model / "chat_template.jinja").unlink()
    assert prepare([{"messages": chat("a", "b")}]) is None
    assert "need a chat template" in capfd.readouterr().err


def test_rows_are_the_same_however_they_were_saved(prepare, tmp_path):
    rows = [{"text": "café"}, {"messages": chat("a", "b")}]
    lines = "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    files = {"a.jsonl": lines.encode("utf-8-sig"), "b.txt": lines.encode("utf-16"), "c.jsonl": lines.encode("cp1252")}
    for name, content in (files | {"d.json": json.dumps(rows, indent=2).encode()}).items():
        (tmp_path / name).write_bytes(content)
        assert prepare(tmp_path / name) == prepare(rows)


def test_the_cache_serves_only_what_is_unchanged(prepare, model, tmp_path, monkeypatch):
    def entries_after(*arguments):
        prepare(*arguments)
        return [sum(path.is_dir() for path in (tmp_path / "cache").glob(f"{kind}-*")) for kind in ("data", "model")]

    rows = [{"messages": chat("a", "b")}]
    assert entries_after(rows) == entries_after(rows, "learning_rate=1") == [1, 1]
    (model / "notes.txt").write_text("No part of the model.")
    assert entries_after(rows) == [1, 1]
    assert entries_after([{"messages": chat("a", "c")}]) == [2, 1]
    assert entries_after(rows, "block_size=99") == [3, 1]
    (model / "chat_template.jinja").write_text(TEMPLATE.replace("<end>", "</s>"))
    assert entries_after(rows) == [4, 2]
    for number, weights in enumerate((b"one", b"two"), start=3):
        (model / "model.safetensors").write_bytes(weights)
        assert entries_after(rows, "from_scratch=false") == [4, number]
    monkeypatch.setattr("cache.version", lambda name: "later")
    assert entries_after(rows) == [5, 5]


def test_the_environment_of_these_tests_has_all_that_the_scripts_own_has():
    own, tests = (path / "environment.yml" for path in (SCRIPT, ROOT / "tests/interop"))
    assert {line for line in own.read_text().splitlines() if " - " in line} < set(tests.read_text().splitlines())
