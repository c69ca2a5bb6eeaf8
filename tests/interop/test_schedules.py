"""One config gives the same rates and the same due steps here and in transformers, and its dumps are read."""

import dataclasses
import json
import subprocess

import pytest
import torch
import transformers

SCHEDULES = [
    ("linear", {}),
    ("cosine", {}),
    ("cosine", {"num_cycles": 1.25}),
    ("cosine_with_restarts", {}),
    ("cosine_with_restarts", {"num_cycles": 3}),
    ("cosine_with_min_lr", {"min_lr": 2e-5}),
    ("cosine_with_min_lr", {"min_lr_rate": 0.1, "num_cycles": 1.5}),
    ("cosine_warmup_with_min_lr", {"min_lr": 2e-5}),
    ("cosine_warmup_with_min_lr", {"min_lr_rate": 0.1, "warmup_lr_rate": 0.05}),
    ("polynomial", {}),
    ("polynomial", {"lr_end": 1e-5, "power": 2.5}),
    ("inverse_sqrt", {}),
    ("inverse_sqrt", {"timescale": 7}),
    ("constant_with_warmup", {}),
    ("warmup_stable_decay", {"num_decay_steps": 9}),
    (
        "warmup_stable_decay",
        {"num_decay_steps": 9, "warmup_type": "cosine", "decay_type": "1-sqrt", "min_lr_ratio": 0.2},
    ),
    (
        "warmup_stable_decay",
        {"num_decay_steps": 5, "num_stable_steps": 6, "warmup_type": "1-sqrt", "decay_type": "linear"},
    ),
]
WARMUPS = [{}, {"warmup_steps": 1}, {"warmup_steps": 12}, {"warmup_steps": 0.25}, {"warmup_ratio": 0.07}]


@pytest.fixture
def ours(program, tmp_path):
    def follow(configs, steps):
        files = [tmp_path / f"{number}.json" for number in range(len(configs))]
        for file, config in zip(files, configs, strict=True):
            file.write_text(config if isinstance(config, str) else json.dumps(config))
        printed = subprocess.run([program("schedule_peer"), str(steps), *files], check=True, capture_output=True).stdout
        return [json.loads(line) for line in printed.splitlines()]

    return follow


def their_rates(config, steps):
    args = transformers.TrainingArguments(**config)
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))], lr=args.learning_rate)
    scheduler = transformers.get_scheduler(
        args.lr_scheduler_type, optimizer, args.get_warmup_steps(steps), steps, args.lr_scheduler_kwargs
    )
    rates = [scheduler.get_last_lr()[0]]
    for _ in range(steps - 1):
        optimizer.step()
        scheduler.step()
        rates.append(scheduler.get_last_lr()[0])
    return rates


@pytest.mark.filterwarnings("ignore:Both num_training_steps")
@pytest.mark.parametrize("steps", [1, 10, 37, 100])
def test_every_rate_of_every_schedule_equals_transformers(ours, steps):
    configs = [
        {"learning_rate": 3e-4, "lr_scheduler_type": name, "lr_scheduler_kwargs": options, **warmup}
        for name, options in SCHEDULES
        for warmup in WARMUPS
    ]
    configs.append({"lr_scheduler_type": "constant"})
    for config, result in zip(configs, ours(configs, steps), strict=True):
        assert result.get("rates", result) == pytest.approx(their_rates(config, steps), rel=1e-12, abs=1e-18), config


def test_only_the_schedules_that_follow_a_metric_are_left_out():
    compared = {name for name, _ in SCHEDULES} | {"constant"}
    assert {each.value for each in transformers.SchedulerType} - compared == {"reduce_lr_on_plateau", "greedy"}


def their_due_steps(config, steps):
    """Without the last step's own evaluation and save, which here are the Trainer's and not a Run's."""
    args = transformers.TrainingArguments(**config)
    state = transformers.TrainerState(max_steps=steps + 1)
    state.compute_steps(args, steps)
    due = {"warmup_steps": args.get_warmup_steps(steps), "log": [], "evaluate": [], "save": []}
    for step in range(1, steps + 1):
        state.global_step = step
        control = transformers.DefaultFlowCallback().on_step_end(args, state, transformers.TrainerControl())
        for kind in ("log", "evaluate", "save"):
            if getattr(control, f"should_{kind}"):
                due[kind].append(step)
    return due


@pytest.mark.parametrize("steps", [1, 7, 100, 333])
def test_fractions_give_the_steps_that_transformers_gives(ours, steps):
    configs = []
    for value in (0.001, 0.07, 0.1, 0.14, 1 / 3, 0.55, 0.999, 1.0, 5):
        every = dict.fromkeys(("warmup_steps", "logging_steps", "eval_steps", "save_steps"), value)
        configs.append({**every, "eval_strategy": "steps"})
        configs.append({"logging_steps": value, "eval_strategy": "steps", "logging_first_step": True})
        if value < 1:
            configs.append({"warmup_ratio": value, "warmup_steps": 3})
    for config, result in zip(configs, ours(configs, steps), strict=True):
        del result["rates"]
        assert result == their_due_steps(config, steps), config


def test_a_dump_of_their_arguments_is_read(ours):
    usual = {"warmup_ratio": 0.1, "eval_strategy": "steps", "eval_steps": 0.5, "save_total_limit": 0, "do_train": True}
    kinds = (transformers.TrainingArguments, transformers.Seq2SeqTrainingArguments)
    dumps = [kind(**settings).to_json_string() for kind in kinds for settings in ({}, usual)]
    assert set(json.loads(dumps[0])) == {field.name for field in dataclasses.fields(kinds[0]) if field.init}
    results = ours(dumps, 20)
    assert [result.get("evaluate", result) for result in results] == [[], [10, 20]] * 2
    assert [result["warmup_steps"] for result in results] == [0, 2] * 2
