"""The Python contenders of ./run bench. compare.py starts one as `peers.py NAME FOLDER`, and gives it its turns.

Whatever a trainer lets us switch off is off, and the batches are collated beforehand.
"""

import json
import logging
import os
import sys
import time
import warnings
from pathlib import Path

import torch
from safetensors.torch import load_file


class Turns:
    def __init__(self):
        self.reports, sys.stdout = sys.stdout, sys.stderr
        self.start = time.perf_counter()

    def end(self, loss=None):
        """Reports the turn that has ended, and waits for the next. The end of the input ends the process."""
        report = {} if loss is None else {"loss": loss.item()}
        report["seconds"] = time.perf_counter() - self.start
        report |= {"torch": torch.__version__.split("+")[0], "threads": torch.get_num_threads()}
        print(json.dumps(report), file=self.reports, flush=True)
        if not sys.stdin.readline():
            os._exit(0)
        self.start = time.perf_counter()


class Mlp(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))

    def forward(self, inputs, labels):
        return (torch.nn.functional.mse_loss(super().forward(inputs), labels),)


def load_workload(folder: Path, steps: int):
    """The model, and the arguments of its forward for each step. The first result of that is the loss."""
    if (folder / "model/config.json").exists():
        from transformers import AutoConfig, AutoModelForCausalLM
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()
        # Padding on the right needs no attention mask.
        options = {"attn_implementation": "sdpa", "use_cache": False, "dtype": torch.float32}
        if AutoConfig.from_pretrained(folder / "model").model_type == "gpt2":
            options["activation_function"] = "gelu_pytorch_tanh"  # The same function as gelu_new, in one kernel.
        model, input_name = AutoModelForCausalLM.from_pretrained(folder / "model", **options), "input_ids"
        model.loss_type = "ForCausalLM"
    else:
        model, input_name = Mlp(), "inputs"
        model.load_state_dict(load_file(folder / "model/model.safetensors"))
    tensors = load_file(folder / "batches.safetensors")
    batches = [{input_name: tensors[f"inputs.{i}"], "labels": tensors[f"labels.{i}"]} for i in range(len(tensors) // 2)]
    return model.train(), [batches[step % len(batches)] for step in range(steps)]


def fused_adamw(model, config):
    groups = [
        {"params": [weight for weight in model.parameters() if weight.dim() > 1]},
        {"params": [weight for weight in model.parameters() if weight.dim() == 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, config["learning_rate"], weight_decay=config["weight_decay"], fused=True)


def train_with_hugging_face(model, batches, config, turns):
    import transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return batches

        def training_step(self, *args, **kwargs):
            self.last_loss = super().training_step(*args, **kwargs)
            return self.last_loss

        def floating_point_ops(self, inputs):
            return 0

    class TakeTurns(transformers.TrainerCallback):
        def on_train_begin(self, *args, **kwargs):
            turns.end()

        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step % config["logging_steps"] == 0:
                turns.end(trainer.last_loss)

    arguments = transformers.TrainingArguments(
        output_dir=Path(sys.argv[2]) / "hugging-face",
        **{key: config[key] for key in ("max_steps", "max_grad_norm", "lr_scheduler_type")},
        logging_strategy="no",
        logging_nan_inf_filter=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        average_tokens_across_devices=False,
        use_cpu=config["device"] == "cpu",
        bf16=config.get("bf16", False),
    )
    optimizers = (fused_adamw(model, config), None)
    trainer = Trainer(model, arguments, train_dataset=batches, optimizers=optimizers, callbacks=[TakeTurns()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def train_with_lightning(model, batches, config, turns):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def configure_optimizers(self):
            return fused_adamw(model, config)

        def training_step(self, batch):
            return model(**batch)[0]

        def transfer_batch_to_device(self, batch, device, dataloader_idx):
            return batch

        def on_train_start(self):
            turns.end()

        def on_train_batch_end(self, outputs, batch, batch_idx):
            if (batch_idx + 1) % config["logging_steps"] == 0:
                turns.end(outputs["loss"])

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    clipping = config["max_grad_norm"] or None
    trainer = lightning.Trainer(accelerator="cpu", barebones=True, max_steps=len(batches), gradient_clip_val=clipping)
    trainer.fit(Module(), iter(batches))


def train_compiled(model, batches, config, turns):
    """A loop by hand, so that no trainer stands between torch.compile and its speed. The warm-up turns compile."""
    optimizer = fused_adamw(model, config)
    compiled = torch.compile(model)
    turns.end()
    for step, batch in enumerate(batches, 1):
        loss = compiled(**batch)[0]
        loss.backward()
        if config["max_grad_norm"]:
            torch.nn.utils.clip_grad_norm_(model.parameters(), config["max_grad_norm"])
        optimizer.step()
        optimizer.zero_grad()
        if step % config["logging_steps"] == 0:
            turns.end(loss)


def main():
    warnings.simplefilter("ignore")
    name, folder = sys.argv[1], Path(sys.argv[2])
    turns = Turns()
    config = json.loads((folder / "config.json").read_text())
    trainers = {"hugging-face": train_with_hugging_face, "lightning": train_with_lightning, "compiled": train_compiled}
    trainers[name](*load_workload(folder, config["max_steps"]), config, turns)


if __name__ == "__main__":
    main()
