"""From a model's files to the cached folder that the C++ program trains."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from cache import cached, digest_of
from checks import check_states_form, depends_on_mode, is_causal
from forms import Form, OwnLoss, Packed, Padded, StatesForm
from messages import InputError, reason_of, say
from program import Settings
from source import Source
from torch.export import ExportedProgram
from tracing import probe_for, trace
from transformers import AutoModelForCausalLM, PreTrainedModel

# As PEFT chooses by default: the projections to queries and values, under the names that the families give them.
LORA_TARGETS = ("q_proj", "v_proj", "query", "value", "query_key_value", "qkv_proj", "c_attn", "Wqkv", "in_proj")


def load_model(source: Source, seed: int | None) -> PreTrainedModel:
    """With a seed, the weights are random."""
    options = {"dtype": torch.float32, "trust_remote_code": False}
    try:
        if seed is not None:
            torch.manual_seed(seed)
            return AutoModelForCausalLM.from_config(source.config, **options)
        model, report = AutoModelForCausalLM.from_pretrained(source.folder, output_loading_info=True, **options)
    except Exception as error:  # Each kind of damage has a type of its own.
        raise InputError(f"cannot load '{source.name}' as a causal language model: {reason_of(error)}") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"'{source.name}' lacks {len(missing)} weights of a {type(model).__name__}: {missing[0]}, ...")
    return model


def trace_fastest_form(model: PreTrainedModel, source: Source) -> tuple[Form, list[ExportedProgram]]:
    """Gives the graph for training, and one for evaluation where that differs."""
    probe = probe_for(source, [11, 4, 7])
    try:
        modes = [True, False] if depends_on_mode(model, probe) else [True]
    except Exception as error:
        raise InputError(
            f"transformers itself cannot compute the loss of '{source.name}': {reason_of(error)}"
        ) from error
    if not is_causal(model, probe):
        raise InputError(f"expected a causal language model, but the positions of '{source.name}' see later ones")
    reason = ""
    for form in (Packed(model), Padded(model), OwnLoss(model)):
        try:
            if isinstance(form, StatesForm):
                check_states_form(form, probe)
            return form, [trace(form, source, training) for training in modes]
        except Exception as error:  # A model's code may fail in any way on inputs that it was not written for.
            reason = reason_of(error)
    raise InputError(f"torch.export cannot make a graph of '{source.name}': {reason}")


def weight_notes(form: Form) -> dict[str, Any]:
    """A tied weight goes by its first name, as in tt::Exported."""
    model = form.whole
    names = {weight: name for name, weight in [*model.named_parameters(), *model.named_buffers()]}
    stored = model.state_dict().keys()
    linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
    notes = {
        "lora_targets": [name for name in linear if name.rpartition(".")[2] in LORA_TARGETS],
        "saved_weights": [name for name in names.values() if name in stored],
    }
    if not isinstance(form, StatesForm):
        return notes
    return notes | {f"head_{part}": names[weight] for part, weight in model.get_output_embeddings().named_parameters()}


def save_companions(model: PreTrainedModel, source: Source, folder: Path) -> None:
    model.config.architectures = [type(model).__name__]
    model.config.save_pretrained(folder)
    if (generation := source.folder / "generation_config.json").is_file():
        shutil.copyfile(generation, folder / generation.name)
    if source.has_tokenizer:
        # Several named templates would otherwise go into a folder of their own.
        source.tokenizer.save_pretrained(folder, save_jinja_files=not isinstance(source.tokenizer.chat_template, dict))


def export(source: Source, seed: int | None, folder: Path) -> None:
    say(f"exporting {source.name}, which is done once")
    model = load_model(source, seed)
    form, graphs = trace_fastest_form(model, source)
    names = ["train.pt2", "eval.pt2"][: len(graphs)]
    for graph, name in zip(graphs, names, strict=True):
        try:
            torch.export.save(graph, folder / name)
        except RuntimeError as error:  # As on a full disk.
            raise OSError(f"cannot write '{folder / name}': {reason_of(error)}") from error
    files = {"graph_file": names[0], "eval_graph_file": names[-1]}
    save_companions(model, source, folder)
    sizes = {
        "vocab_size": source.vocab_size,
        "positions": source.positions,
        "width": model.get_input_embeddings().weight.shape[1],
    }
    notes = {"format": 1, "form": form.name, "from_scratch": seed is not None} | files | sizes | weight_notes(form)
    (folder / "export.json").write_text(json.dumps(notes, indent=1) + "\n")


def copy_gpt2(source: Source, with_weights: bool, folder: Path) -> None:
    """The C++ program builds this model itself, and reads only safetensors."""
    weights = [path for path in source.weights_files() if path.suffix == ".safetensors"] if with_weights else []
    for path in weights:
        shutil.copyfile(path, folder / path.name)
    if with_weights and not weights:
        load_model(source, seed=None).save_pretrained(folder)
    for path in source.small_files():
        shutil.copyfile(path, folder / path.name)


def prepare_model(settings: Settings, source: Source, cache: Path) -> Path:
    if (source.folder / "export.json").exists():
        return source.folder
    files = digest_of(source.small_files() + ([] if settings.from_scratch else source.weights_files()))
    if source.config.model_type == "gpt2":
        with_weights = not settings.from_scratch
        return cached(cache, "model", [files, with_weights], lambda draft: copy_gpt2(source, with_weights, draft))
    seed = (settings.seed or 0) if settings.from_scratch else None
    return cached(cache, "model", [files, seed], lambda draft: export(source, seed, draft))
