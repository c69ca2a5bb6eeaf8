"""Files pass between the safetensors package, transformers and torchtally in both directions."""

import runpy
import subprocess

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file, save_model
from transformers import GPT2Config, GPT2LMHeadModel

DTYPES = (
    "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint64 uint32 uint16 uint8 bool complex64 "
    "float8_e4m3fn float8_e5m2"
)


@pytest.fixture
def peer(program):
    return lambda *args: subprocess.run(
        [program("safetensors_peer"), *map(str, args)], capture_output=True, text=True, check=False
    )


def bits(tensors):
    return {
        name: (tensor.dtype, tensor.shape, tensor.flatten().view(torch.uint8).tolist() if tensor.numel() else [])
        for name, tensor in tensors.items()
    }


def test_a_linear_layer_is_bit_equal_both_ways(peer, tmp_path):
    weights = torch.nn.Linear(2, 3).state_dict()
    save_file(weights, tmp_path / "in.safetensors")
    result = peer("linear", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    assert result.stdout == "36\n", result.stderr
    assert bits(load_file(tmp_path / "out.safetensors")) == bits(weights)


def test_every_type_and_the_metadata_survive(peer, tmp_path):
    tensors = {f"é.{name}": (torch.rand(3, 5) * 9).to(getattr(torch, name)) for name in DTYPES.split()}
    tensors |= {"scalar": torch.tensor(float("nan")), "empty": torch.zeros(0, 4)}
    save_file(tensors, tmp_path / "in.safetensors", metadata={"note": 'a "quoted"\nline'})
    result = peer("copy", tmp_path / "in.safetensors", tmp_path / "out.safetensors", 10**9)
    assert result.returncode == 0, result.stderr
    assert bits(load_file(tmp_path / "out.safetensors")) == bits(tensors)
    with safe_open(tmp_path / "out.safetensors", "pt") as file:
        assert file.metadata() == {"note": 'a "quoted"\nline', "format": "pt"}


def test_shards_pass_to_and_from_transformers(peer, tmp_path):
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=16, n_layer=2, n_head=2))
    model.save_pretrained(tmp_path / "in", max_shard_size=8000)
    model.config.save_pretrained(tmp_path / "out")
    result = peer("copy", tmp_path / "in", tmp_path / "out", 5000)
    assert result.returncode == 0, result.stderr
    assert 1 < len(list(tmp_path.glob("in/*.safetensors"))) < len(list(tmp_path.glob("out/*.safetensors")))
    assert bits(GPT2LMHeadModel.from_pretrained(tmp_path / "out").state_dict()) == bits(model.state_dict())


def test_an_exported_model_takes_save_model_and_gives_a_strict_state_dict(peer, source_dir, tmp_path):
    folder = source_dir / "tests/data/exported"
    tiny = runpy.run_path(folder / "models.py")["Tiny"]
    model, other = tiny(), tiny()
    save_model(model, tmp_path / "in.safetensors")
    result = peer("exported", folder / "tiny.pt2", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    assert result.returncode == 0, result.stderr
    other.load_state_dict(load_file(tmp_path / "out.safetensors"), strict=True)
    assert bits(other.state_dict()) == bits(model.state_dict())


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_from_torch_save_is_named_a_pickle(peer, tmp_path, zipped):
    torch.save(torch.nn.Linear(2, 3).state_dict(), tmp_path / "w.pt", _use_new_zipfile_serialization=zipped)
    result = peer("linear", tmp_path / "w.pt", tmp_path / "out")
    assert result.returncode == 1
    assert "pickle" in result.stderr
