"""The manual is true: its links lead somewhere, and it has every key that the examples log."""

import json
import re
import subprocess

import pytest


def test_links_lead_somewhere(pages):
    for path, text in pages.items():
        for name, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        ):
            target = (path.parent / name).resolve() if name else path
            assert target.exists(), f"{path}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", pages[target], re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{path}: {name}#{anchor}"


def check_keys_are_documented(pages, keys, source=""):
    """A key that the example itself names is its own. In the manual, <i> and the like stand for any text."""
    tables = "\n".join(
        line.split("|")[1] for text in pages.values() for line in text.splitlines() if line.startswith("|")
    )
    known = set(re.findall(r"`([\w.<>]+)`", tables)) | {"kind", "step", "time"}
    patterns = [re.sub(r"<\w+>", ".+", re.escape(name)) for name in known if "<key>" not in name]
    own = set(re.findall(r'"(\w+)"', source))

    def is_documented(key):
        if key in own or any(re.fullmatch(pattern, key) for pattern in patterns):
            return True
        derived = re.fullmatch(r"(.*)_(?:mean|peak)|eval_(.*)", key)
        return bool(derived) and (is_documented(derived[1]) if derived[1] else derived[2] in own)

    assert [key for key in sorted(keys) if not is_documented(key)] == []


def records_in(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "key", "low", "high"), [("image_classifier", "eval_accuracy", 0.9, 1), ("gan", "radius", 1.8, 2.2)]
)
def test_an_example_learns_and_logs_documented_keys(pages, program, source_dir, tmp_path, name, key, low, high):
    subprocess.run([program(name), tmp_path], check=True)
    records = records_in(tmp_path)
    assert low <= [record[key] for record in records if key in record][-1] <= high
    check_keys_are_documented(pages, set().union(*records), (source_dir / f"examples/{name}.cpp").read_text())


@pytest.mark.parametrize("name", ["quickstart", "own_loop"])
def test_an_example_prints_documented_keys(pages, program, name):
    printed = subprocess.run([program(name)], check=True, capture_output=True, text=True).stdout
    keys = set(re.findall(r"^([a-z]+_\w+|mfu) ", printed, re.MULTILINE))
    assert "mfu" in keys
    check_keys_are_documented(pages, keys)


def test_finetune_logs_documented_keys(pages, program, source_dir, tmp_path):
    data = source_dir / "tests/data/finetune"
    settings = [
        "fp16=true",
        "eval_steps=10",
        f"validation_file={data}/train.jsonl",
        "callbacks.system_sampler.period=0.02",
    ]
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    command = [program("finetune"), "--config", data / "config.json", "--output-dir", tmp_path]
    subprocess.run([*mpirun, *command, *(f"--set={each}" for each in settings)], check=True)
    check_keys_are_documented(pages, set().union(*records_in(tmp_path)))


def test_the_sweep_survives_running_out_of_memory_and_the_pandas_recipe_reads_it(
    pages, program, source_dir, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(program("torchtally").parent), prepend=":")
    printed = subprocess.run([program("sweep"), "runs"], check=True, capture_output=True, text=True).stdout
    assert (printed.count("out of memory at step 1"), printed.count("the job would take")) == (2, 6)
    check_keys_are_documented(pages, set().union(*records_in(tmp_path / "runs/bf16-64")))

    results = {}
    exec(re.search(r"```python\n(.*?)```", pages[source_dir / "docs/comparing.md"], re.DOTALL)[1], results)
    summary = records_in(tmp_path / "runs/bf16-64")[-1]
    assert results["speeds"].shape == (3, 2)
    assert results["speeds"][True][64] == pytest.approx(summary["steady_samples_per_second"])
    assert results["losses"]["bf16-64"][40] == pytest.approx(summary["training_loss"])
