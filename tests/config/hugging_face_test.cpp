#include <catch2/catch_approx.hpp>
#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "configured_run.hpp"
#include "support/files.hpp"
#include "support/refusal.hpp"
#include "torchtally/config/configure.hpp"
#include "torchtally/core/json.hpp"
#include "torchtally/core/schedule.hpp"

namespace hugging_face_tests {
namespace {

namespace tt = torchtally;
using Catch::Approx;
using configured_run::Keys;
using configured_run::parsed_config;
using configured_run::QuietRun;
using support::check_refused;
using Steps = std::vector<std::int64_t>;

/// Reads a config as the manual's program does.
tt::TrainingArguments launch(const tt::Config& config, const tt::TrainingArguments& defaults = {}) {
  tt::TrainingArguments args = tt::read_arguments(config, defaults);
  static_cast<void>(config.get("learning_rate", 1e-3));
  tt::RunSetup setup;
  tt::configure(setup, config);
  return args;
}

tt::TrainingArguments arguments_of(const Keys& settings, const tt::TrainingArguments& defaults = {}) {
  return launch(parsed_config("{}", settings), defaults);
}

/// The key that each line of the refusal is about.
template <class Action>
Keys refused_keys(const Action& action) {
  const std::string message = check_refused(action, {"c.json: "});
  Keys keys;
  for (auto at = message.find("c.json: "); at != std::string::npos; at = message.find("c.json: ", at + 1)) {
    keys.push_back(message.substr(at + 8, message.find(':', at + 8) - at - 8));
  }
  std::ranges::sort(keys);
  return keys;
}

struct Due {
  Steps logs;
  Steps evaluations;
  Steps saves;
};

Due due_in(tt::Run& run, std::int64_t last_step) {
  Due due;
  run.on_log([&](tt::Context& ctx) {
    if (ctx.record_kind == tt::RecordKind::train) due.logs.push_back(ctx.state.global_step);
  });
  run.begin();
  while (run.state().global_step < last_step) {
    run.step_begin();
    run.step_end(1.0);
    if (run.should_evaluate()) due.evaluations.push_back(run.state().global_step);
    if (run.should_save()) due.saves.push_back(run.state().global_step);
  }
  Due seen = due;
  run.end();
  return seen;
}

}  // namespace

TEST_CASE("Every problem of a config comes in one message") {
  const auto config = parsed_config(R"({
      "stage": "sft", "do_train": true, "loging_steps": 10, "learning_rate": "fast", "deepspeed": "ds_z3.json",
      "lr_scheduler_type": "cosin", "lr_scheduler_kwargs": {"num_cycles": 2}, "num_train_epochs": -1, "bf16": "auto",
      "save_steps": 2.5, "gradient_checkpointing": true, "report_to": ["comet_ml"], "optim": "paged_adamw_8bit",
      "callbacks": {"mfu": {"peak": 1, "dtype": "half"}, "watchdog": {"timeout": -1}}, "trackers": ["tensorbord"],
      "rules": [{"when": "loss >", "then": "stop"}, {"when": "loss > 1", "then": "halt"}]})");
  CHECK(refused_keys([&] { config.read_all([&] { launch(config); }); }) ==
        Keys{"bf16", "callbacks.mfu.dtype", "callbacks.mfu.peak", "callbacks.watchdog", "deepspeed",
             "gradient_checkpointing", "learning_rate", "loging_steps", "lr_scheduler_type", "num_train_epochs",
             "optim", "report_to", "rules.0", "rules.1.then", "save_steps", "stage", "trackers.tensorbord"});
  CHECK(config.contains("stage"));

  // By itself, read_arguments cannot know the program's own keys, and tells of all that is wrong whatever they are.
  CHECK(refused_keys([&] {
          return tt::read_arguments(parsed_config(R"({"max_steps": 0, "warmup_steps": -1,
      "stage": "sft", "learning_rate": 1, "loging_steps": 1, "fsdp": "full_shard", "do_eval": true})"));
        }) == Keys{"fsdp", "loging_steps", "max_steps", "warmup_steps"});
  CHECK(refused_keys([&] { launch(parsed_config(R"({"packing": true, "debug": true, "callbacks": ["mfo"]})")); }) ==
        Keys{"callbacks.mfo", "debug", "packing"});
}

TEST_CASE("tf32 is true, false or unset, in each spelling") {
  const auto read = [](const std::string& value) { return launch(parsed_config(R"({"tf32": )" + value + "}")).tf32; };
  for (const char* on : {"true", "1", R"("True")"}) CHECK(read(on) == std::optional{true});
  for (const char* off : {"false", "0", R"("no")"}) CHECK(read(off) == std::optional{false});
  for (const char* unset : {"null", R"("None")", R"("")", "[]", "{}"}) CHECK(read(unset) == std::nullopt);
  CHECK(refused_keys([&] { return read(R"("fast")"); }) == Keys{"tf32"});
}

TEST_CASE("A required key that is wrong or missing hides no other problem") {
  for (const std::string rate : {R"("rate": "fast",)", R"("rate": null,)", ""}) {
    const auto config = parsed_config("{" + rate + R"("packing": 1, "callbacks": ["mfo"]})");
    const auto reading = [&] {
      static_cast<void>(config.require<double>("rate"));
      launch(config);
    };
    CHECK(refused_keys([&] { config.read_all(reading); }) == Keys{"callbacks.mfo", "packing", "rate"});
    check_refused([&] { return config.require<double>("rate"); }, {"rate: "});
  }
}

TEST_CASE("read_arguments allows that the program may read a key later") {
  check_refused([] { return tt::read_arguments(parsed_config(R"({"max_steps": 0, "optim": "sgd", "speed": 2})")); },
                {"max_steps: ", "optim: unless the program reads", "speed: unless the program reads"});
}

TEST_CASE("A config with problems changes no run, and is refused again") {
  const auto config = parsed_config(R"({"callbacks": ["mfu"], "packing": true})");
  QuietRun run;
  for (int i = 0; i < 2; ++i) {
    check_refused([&] { config.read_all([&] { tt::configure(run, config); }); }, {"packing"});
  }
  CHECK(run.find_callback<tt::Mfu>() == nullptr);
}

TEST_CASE("No hint for an unknown key is far-fetched") {
  for (const std::string key :
       {"stage", "dataset", "template", "max_samples", "max_length", "cutoff_len", "val_size", "saves_per_epoch",
        "evals_per_epoch", "plot_loss", "packing", "model", "steps", "lora_r", "fp8", "lr"}) {
    CHECK(check_refused([&] { arguments_of({key + "=1"}); }, {key}).ends_with("unknown key"));
  }
  check_refused([] { arguments_of({"num_epochs=1"}); }, {"\"num_train_epochs\""});
  check_refused([] { arguments_of({"lr_scheduler=cosine"}); }, {R"(are "lr_scheduler_kwargs", "lr_scheduler_type")"});
  check_refused([] { arguments_of({"warmup=1"}); }, {R"(are "warmup_ratio", "warmup_steps")"});
  check_refused([] { arguments_of({"log_steps=1"}); }, {R"(are "logging_steps", "logging_steps_ratio")"});
  check_refused([] { arguments_of({"warmupRatio=0.1"}); }, {"\"warmup_ratio\""});
  check_refused([] { arguments_of({"reprot_to=none"}); }, {"\"report_to\""});
  check_refused([] { arguments_of({"trackers.csv.colour=red"}); }, {"the known keys are path"});
}

TEST_CASE("A key of Hugging Face's that asks for what we do, or has no bearing, is accepted") {
  const auto args = launch(parsed_config(R"({
      "report_to": "none", "do_train": true, "do_eval": true, "optim": "adamw_torch", "push_to_hub": false,
      "remove_unused_columns": false, "ddp_timeout": 180000000, "hub_model_id": "me/model", "log_level": "info",
      "gradient_checkpointing": "no", "gradient_checkpointing_kwargs": {"use_reentrant": false}, "fsdp": [],
      "deepspeed": null, "dataloader_num_workers": 4, "save_only_model": false, "save_safetensors": true, "tf32": null,
      "logging_dir": "logs", "group_by_length": false, "evaluation_strategy": "epoch", "eval_strategy": "epoch",
      "gradient_accumulation_steps": null, "bf16": null, "lr_scheduler_type": null, "lr_scheduler_kwargs": {},
      "accelerator_config": {"split_batches": false, "even_batches": true}, "logging_steps": null})"),
                           {.gradient_accumulation_steps = 4});
  CHECK(args.eval_strategy == tt::IntervalStrategy::epoch);
  CHECK(args.gradient_accumulation_steps == 4);
  CHECK(arguments_of({"evaluation_strategy=epoch", "eval_strategy="}).eval_strategy == tt::IntervalStrategy::epoch);
}

TEST_CASE("A key of Hugging Face's that asks for what we lack is refused by name, unless the program reads it") {
  for (const std::string setting :
       {"push_to_hub=true", "optim=adafactor", "deepspeed=ds.json", R"(fsdp=["full_shard"])", "group_by_length=yes",
        "save_only_model=true", "eval_delay=100", "label_smoothing_factor=0.1", "save_safetensors=false", "data_seed=0",
        "weight_decay=0.1", "per_device_train_batch_size=2", "accelerator_config.split_batches=true"}) {
    const std::string key = setting.substr(0, setting.find_first_of(".="));
    check_refused([&] { arguments_of({setting}); }, {key + ": ", "not supported"});
    const auto config = parsed_config("{}", {setting});
    CHECK(config.contains(key));
    CHECK_NOTHROW(launch(config));
  }
  check_refused([] { arguments_of({"group_by_length=true"}); }, {"LengthBatches"});
  check_refused([] { arguments_of({"lr_scheduler_type=reduce_lr_on_plateau"}); }, {"callbacks.reduce_on_plateau"});
  check_refused(configured_run::configuring(R"({"do_train": true})"), {"do_train: unknown key"});
}

TEST_CASE("A default of Hugging Face's that the program does not read gets a warning") {
  const auto config = parsed_config(R"({"learning_rate": 5e-5, "adam_beta1": 0.9, "weight_decay": null})");
  static_cast<void>(tt::read_arguments(config));
  QuietRun run;
  tt::configure(run, config);
  const auto warnings = run.train({1}).warnings;
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].ends_with("does not read them: learning_rate, adam_beta1"));
}

TEST_CASE("report_to adds the trackers that it names") {
  const support::TempDir folder;
  const auto recorders_made = [&](const Keys& settings, bool program_reads_it = false) {
    const auto config = parsed_config("{}", settings);
    static_cast<void>(tt::read_arguments(config));
    if (program_reads_it) static_cast<void>(config.contains("report_to"));
    int made = 0;
    tt::Registry registry;
    registry.add_tracker("recorder", [&](const tt::Config&) {
      ++made;
      return configured_run::Recorder{};
    });
    QuietRun run;
    tt::configure(run, config, registry);
    run.train({1});
    return made;
  };
  CHECK(recorders_made({"report_to=Recorder"}) == 1);
  CHECK(recorders_made({"report_to=recorder", "trackers.recorder=true"}) == 1);
  CHECK(recorders_made({"report_to=recorder", "trackers.recorder=false"}) == 0);
  CHECK(recorders_made({"report_to=recorder"}, true) == 0);
  for (const char* nothing : {"report_to=", "report_to=[]", R"(report_to=["none"])", "report_to=None"}) {
    CHECK(recorders_made({nothing}) == 0);
  }
  CHECK(recorders_made({R"(report_to=["recorder", "tensorboard"])", "logging_dir=" + (folder / "logs").string()}) == 1);
  CHECK_FALSE(std::filesystem::is_empty(folder / "logs"));
  check_refused([&] { recorders_made({"report_to=neptune"}); }, {"report_to", "tensorboard", "\"neptune\""});
  check_refused([&] { recorders_made({"report_to=aim"}); }, {"report_to", "trackers.aim"});
}

TEST_CASE("report_to adds no tracker that the program has, or that another section names") {
  int begun = 0;
  struct Counted : configured_run::Recorder {
    explicit Counted(int& count) : begun(&count) {}
    void begin(const tt::RunInfo& /*run*/) override { ++*begun; }
    int* begun;
  };
  struct Aim : configured_run::Recorder {
    [[nodiscard]] std::string name() const override { return "aim"; }
  };
  tt::Registry registry;
  registry.add_tracker("counted", [&](const tt::Config&) { return Counted{begun}; });
  const auto config = parsed_config(R"({"pre": {}, "fine": {"report_to": ["counted", "aim"]}})");
  for (const char* name : {"pre", "fine"}) static_cast<void>(tt::read_arguments(config.section(name)));
  for (const char* name : {"pre", "fine"}) {
    QuietRun run;
    run.add_tracker(Aim{});
    if (name == std::string{"fine"}) run.add_tracker(Counted{begun});
    tt::configure(run, config.section(name), registry);
    run.train({1});
  }
  CHECK(begun == 1);
}

TEST_CASE("Without configure, a report_to that names a tracker is refused") {
  const auto check_keys = [](const std::string& setting) {
    const auto config = parsed_config("{}", {setting});
    static_cast<void>(tt::read_arguments(config));
    config.refuse_unknown_keys();
  };
  for (const char* named : {"report_to=tensorboard", "report_to=comet_ml", R"(report_to=["none", "csv"])"}) {
    check_refused([&] { check_keys(named); }, {"report_to: ", "configure()"});
  }
  for (const char* nothing : {"report_to=", "report_to=[]", R"(report_to=["none"])", "report_to=none"}) {
    CHECK_NOTHROW(check_keys(nothing));
  }
  const auto config = parsed_config(R"({"report_to": "csv"})");
  launch(config);
  CHECK_NOTHROW(config.refuse_unknown_keys());
}

TEST_CASE("An override wins over the file's other name for the same thing") {
  const auto overridden = [](const std::string& setting) {
    return launch(parsed_config(R"({"max_steps": 10, "warmup_ratio": 0.5, "eval_steps_ratio": 0.5,
        "evaluation_strategy": "epoch"})",
                                {setting}));
  };
  CHECK(overridden("warmup_steps=2").warmup_steps == 2);
  CHECK(overridden("warmup_steps=0.3").warmup_steps == 3);
  CHECK(overridden("warmup_steps=").warmup_steps == 5);
  CHECK(overridden("eval_steps=2").eval_steps == 2);
  CHECK_FALSE(overridden("eval_steps=").eval_steps);
  CHECK_FALSE(overridden("eval_strategy=null").eval_strategy);
  CHECK(overridden("eval_strategy=steps").eval_strategy == tt::IntervalStrategy::steps);
  CHECK_FALSE(launch(parsed_config(R"({"eval_strategy": "epoch"})", {"evaluation_strategy="})).eval_strategy);
}

TEST_CASE("A null for lr_scheduler_kwargs keeps the program's") {
  const auto args = arguments_of({"lr_scheduler_kwargs="}, {.lr_scheduler_type = tt::SchedulerType::cosine_with_min_lr,
                                                            .lr_scheduler_kwargs = {.min_lr_rate = 0.1}});
  CHECK(args.lr_scheduler_kwargs.min_lr_rate == 0.1);
}

TEST_CASE("Steps below 1 are fractions of the run") {
  const Keys fractions{"warmup_steps=0.15", "logging_steps=0.25", "eval_steps=0.5", "save_steps=0.35"};
  const auto check = [](tt::Run& run) {
    const Due due = due_in(run, 10);
    CHECK(run.args().warmup_steps == 2);
    CHECK(due.logs == Steps{3, 6, 9});
    CHECK(due.evaluations == Steps{5, 10});
    CHECK(due.saves == Steps{4, 8});
  };
  tt::Run by_max_steps{arguments_of(fractions, {.max_steps = 10})};
  check(by_max_steps);
  tt::Run planned{arguments_of(fractions)};
  planned.plan_steps(10);
  check(planned);
  tt::Run stored{launch(tt::Config::from_json(nlohmann::json(planned.args())), {.max_steps = 10})};
  check(stored);

  tt::Run unplanned{arguments_of({"logging_steps=0.25"})};
  check_refused([&] { unplanned.begin(); }, {"logging_steps is a fraction", "plan_steps()"});
  tt::Run unused{arguments_of({"logging_steps=0.25", "logging_strategy=no", "logging_first_step=true"})};
  CHECK(due_in(unused, 3).logs == Steps{1});
  check_refused([] { arguments_of({"eval_steps=1.5"}); }, {"eval_steps", "fraction", "1.5"});
  check_refused([] { tt::validate({.eval_steps = 0}); }, {"eval_steps_ratio"});
  check_refused([] { tt::validate({.save_steps_ratio = 2}); }, {"save_steps_ratio", "got 2"});
}

TEST_CASE("warmup_ratio replaces warmup_steps unless it is 0, and a config's warm-up replaces the program's") {
  const auto warmup = [](const Keys& settings, tt::TrainingArguments defaults = {}) {
    defaults.max_steps = 25;
    return arguments_of(settings, defaults).warmup_steps;
  };
  CHECK(warmup({"warmup_ratio=0.1"}) == 3);
  CHECK(warmup({"warmup_ratio=0.1", "warmup_steps=9"}) == 3);
  CHECK(warmup({"warmup_ratio=0.0", "warmup_steps=9"}) == 9);
  CHECK(warmup({"warmup_ratio=", "warmup_steps=0.2"}) == 5);
  CHECK(warmup({"warmup_steps=9"}, {.warmup_ratio = 0.1}) == 9);
  CHECK(warmup({"warmup_ratio=0"}, {.warmup_ratio = 0.1}) == 0);
  CHECK(warmup({}, {.warmup_ratio = 0.1}) == 3);
  check_refused([&] { warmup({"warmup_ratio=10"}); }, {"warmup_ratio", "below 1"});
  check_refused([] { return tt::Schedule{{.warmup_ratio = 0.1}}; }, {"warmup_ratio", "max_steps"});
}

TEST_CASE("A 0 or -1 stands for no limit and no interval, as in transformers") {
  CHECK_FALSE(arguments_of({"save_total_limit=0"}, {.save_total_limit = 2}).save_total_limit);
  CHECK_FALSE(arguments_of({"save_total_limit=-1"}).save_total_limit);
  CHECK_NOTHROW(arguments_of({"logging_strategy=epoch", "logging_steps=0", "eval_steps=-1", "save_steps=-1"}));
  check_refused([] { arguments_of({"logging_steps=0"}); }, {"logging_steps", "at least 1"});
  tt::Run run{arguments_of({"max_steps=5", "logging_steps=2", "eval_strategy=steps", "eval_steps=0",
                            "save_strategy=steps", "save_steps=0"})};
  const Due due = due_in(run, 5);
  CHECK(due.evaluations == Steps{2, 4});
  CHECK(due.saves == Steps{5});
  tt::Run unplanned{arguments_of({"save_strategy=steps", "save_steps=0"})};
  CHECK(due_in(unplanned, 501).saves.empty());
}

TEST_CASE("best is a strategy only for saving, and needs Checkpoints") {
  check_refused([] { arguments_of({"eval_strategy=best"}); }, {"eval_strategy", "one of no, steps, epoch, got"});
  check_refused([] { tt::validate({.logging_strategy = tt::IntervalStrategy::best}); }, {"logging_strategy"});
  tt::Run run{arguments_of({"save_strategy=best"})};
  check_refused([&] { run.begin(); }, {"save_strategy best", "Checkpoints"});
}

TEST_CASE("A schedule takes its own lr_scheduler_kwargs, and no others") {
  const auto schedule = [](const std::string& type, const std::string& options, std::optional<double> peak = 0.5) {
    const auto args = arguments_of({"warmup_steps=4", "lr_scheduler_type=" + type, "lr_scheduler_kwargs=" + options});
    return tt::Schedule{args, type == "inverse_sqrt" ? std::nullopt : std::optional<std::int64_t>{12}, peak};
  };
  CHECK(schedule("cosine_with_min_lr", R"({"min_lr_rate": 0.2})").factor(8) == Approx(0.6));
  CHECK(schedule("cosine_with_min_lr", R"({"min_lr": 0.1})").factor(12) == Approx(0.2));
  CHECK(schedule("cosine_with_min_lr", R"("{\"min_lr\": 0.1}")").factor(12) == Approx(0.2));
  CHECK(schedule("inverse_sqrt", "").factor(16) == Approx(0.5));
  CHECK(schedule("inverse_sqrt", R"({"timescale": 1})").factor(7) == Approx(0.5));
  CHECK(schedule("constant_with_warmup", R"({"any": 1})").factor(3) == 0.75);

  const auto refused = [&](const char* type, const char* options, std::string_view part) {
    const std::string message = check_refused([&] { return schedule(type, options); }, {part});
    CHECK(message.find('\n') == std::string::npos);
  };
  refused("cosine_with_min_lr", "", "needs min_lr or min_lr_rate");
  refused("cosine_with_min_lr", R"({"min_lr": 0.1, "min_lr_rate": 0.1})", "choose one");
  refused("cosine_with_min_lr", R"({"min_lr": "low"})", "lr_scheduler_kwargs.min_lr: expected a number");
  refused("cosine_with_min_lr", R"({"min_lr": 2})", "at most the optimizer's learning rate");
  refused("cosine_with_min_lr", R"("{min_lr")", "not valid JSON");
  refused("cosine", R"({"min_lr": 0.1})", "cosine takes only num_cycles");
  refused("inverse_sqrt", R"({"timescale": 0})", "timescale above 0");
  refused("inverse_sqrt", R"({"time_scale": 1})", "\"timescale\"");
  refused("warmup_stable_decay", "", "needs num_decay_steps");
  refused("warmup_stable_decay", R"({"num_decay_steps": 2, "decay_type": "sqrt"})", "1-sqrt");
  check_refused([&] { return schedule("polynomial", "", std::nullopt); }, {"needs the peak rate"});
}

}  // namespace hugging_face_tests
