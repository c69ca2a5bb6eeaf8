// Uses every public name and header path that is new in torchtally 0.2.0 and needs no more than LibTorch. It exits with
// 1 on a wrong result. Its argument is the model.pt2 beside it, which torch 2.11 exported: out(root(x * |gain|)).

#include <array>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <new>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include <torch/torch.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include <torchtally/config/registry.hpp>
#include <torchtally/core/read_train_output.hpp>
#include <torchtally/core/step_profile.hpp>
#include <torchtally/core/time_scope.hpp>
#include <torchtally/formats/text_file.hpp>
#include <torchtally/torch/allocation_failure.hpp>
#include <torchtally/torch/c10d_group.hpp>
#include <torchtally/torch/check_resume.hpp>
#include <torchtally/torch/classification_metrics.hpp>
#include <torchtally/torch/ema.hpp>
#include <torchtally/torch/exported.hpp>
#include <torchtally/torch/gathered.hpp>
#include <torchtally/torch/layer_stats.hpp>
#include <torchtally/torch/nan_trace.hpp>
#include <torchtally/torch/onednn_products.hpp>
#include <torchtally/torch/operator_arguments.hpp>
#include <torchtally/torch/profile.hpp>
#include <torchtally/torch/recompute.hpp>
#include <torchtally/torch/reduce_on_plateau.hpp>
#include <torchtally/torch/tensor_callback.hpp>
#include <torchtally/torch/tensor_heap.hpp>
#include <torchtally/torchtally.hpp>
#include <torchtally/trackers/wandb.hpp>
#include <torchtally/trackers/wandb_options.hpp>
#include <torchtally/version.hpp>

#ifndef TORCHTALLY_COMPILED
#error "torchtally::compiled must define TORCHTALLY_COMPILED"
#endif

#define EXPECT(...) expect(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

namespace {

namespace tt = torchtally;
namespace fs = std::filesystem;
using nlohmann::json;
using torch::Tensor;

int failures = 0;

void expect(bool holds, const char* claim, int line) {
  if (holds) return;
  std::fprintf(stderr, "new_names.cpp:%d: wrong: %s\n", line, claim);
  ++failures;
}

static_assert(std::string_view{"version " TORCHTALLY_VERSION}.size() > 8);
static_assert(std::derived_from<tt::Exported, torch::nn::Module> && std::movable<tt::Exported>);
static_assert(std::derived_from<tt::Ema, tt::TensorCallback> && std::derived_from<tt::WandbTracker, tt::Tracker>);
static_assert(std::derived_from<tt::Gathered, std::map<std::string, Tensor>>);
static_assert(tt::to_string(tt::IntervalStrategy::best) == "best");
static_assert(tt::to_string(tt::SchedulerType::cosine_with_restarts) == "cosine_with_restarts");
static_assert(tt::to_string(tt::SchedulerType::cosine_with_min_lr) == "cosine_with_min_lr");
static_assert(tt::to_string(tt::SchedulerType::cosine_warmup_with_min_lr) == "cosine_warmup_with_min_lr");
static_assert(tt::to_string(tt::SchedulerType::polynomial) == "polynomial");
static_assert(tt::to_string(tt::SchedulerType::inverse_sqrt) == "inverse_sqrt");
static_assert(tt::to_string(tt::SchedulerType::warmup_stable_decay) == "warmup_stable_decay");

tt::Environment quiet() {
  return {.warn = [](const std::string& /*warning*/) {}};
}

struct Counter {
  [[nodiscard]] json save_state() const { return count; }
  void load_state(const json& state) { state.get_to(count); }
  int count = 0;
};

struct Total : tt::TensorCallback {
  void on_step_end(tt::Context& /*ctx*/) override { total += 1; }
  [[nodiscard]] std::map<std::string, Tensor> save_tensors() const override { return {{"total", total}}; }
  void load_tensors(const std::map<std::string, Tensor>& tensors) override { total = tensors.at("total"); }
  Tensor total = torch::zeros({1});
};

/// Calls `visit` on a Trainer of a linear classifier.
template <class Visit>
auto with_trainer(const tt::TrainingArguments& args, const Visit& visit) {
  torch::manual_seed(1);
  torch::nn::Linear model{2, 2};
  torch::optim::SGD optimizer{model->parameters(), 0.1};
  const std::vector<Tensor> batches{torch::eye(2), 2 * torch::eye(2)};
  const Tensor labels = torch::arange(2);
  tt::Trainer trainer{model,
                      optimizer,
                      batches,
                      [&](const Tensor& x) {
                        return tt::StepResult{torch::cross_entropy_loss(model(x), labels), {.samples = 2}}; },
                      args,
                      quiet()};
  trainer.set_evaluation(batches, [&](const Tensor& x, tt::Context& ctx) {
    ctx.gather("logits", model(x));
    ctx.gather("labels", labels);
    return torch::cross_entropy_loss(model(x), labels);
  });
  return visit(trainer, optimizer);
}

void arguments_and_schedules() {
  const tt::SchedulerOptions unset{.min_lr = {},
                                   .min_lr_rate = {},
                                   .num_cycles = {},
                                   .power = {},
                                   .timescale = {},
                                   .warmup_lr_rate = {},
                                   .num_decay_steps = {},
                                   .num_stable_steps = {},
                                   .warmup_type = {},
                                   .decay_type = {}};
  tt::validate({.max_steps = 8,
                .tracker_close_timeout = 1,
                .use_new_optimizer_options = true,
                .save_frozen_weights_once = true,
                .eval_on_start = false,
                .eval_with_grad = true,
                .max_gathered_bytes = 1024,
                .move_batches_to_device = true,
                .lr_scheduler_kwargs = unset,
                .warmup_ratio = 0.25,
                .logging_steps_ratio = 0.25,
                .eval_steps_ratio = 0.5,
                .save_steps_ratio = {},
                .logging_first_step = true,
                .tf32 = false});
  const tt::TrainingArguments decay{
      .max_steps = 8, .lr_scheduler_type = tt::SchedulerType::cosine_with_min_lr, .lr_scheduler_kwargs = {.min_lr = 1}};
  EXPECT(tt::Schedule{decay, 4, 2.0}.factor(4) == 0.5);
  EXPECT(tt::Schedule{tt::TrainingArguments{.max_steps = 8, .warmup_ratio = 0.5}}.factor(2) == 0.5);
}

void text(const fs::path& folder) {
  EXPECT(tt::printable("a\x1b") == "a\\x1b");
  const fs::path file = folder / "text.json";
  std::ofstream{file} << R"({"b": 1, "a": 2})";
  std::string whole;
  for (tt::TextFile pieces{file, "guard"}; pieces.read_some(whole);) {
  }
  EXPECT(whole.starts_with(R"({"b": 1, "a": 2})"));
  EXPECT(tt::TextFile{file}.read_json().at("a") == 2);
  EXPECT(tt::TextFile{file}.read_ordered_json().begin().key() == "b");
  std::int64_t lines = 0;
  tt::TextFile{file}.for_each_json_line([&](const json& /*value*/, std::int64_t line) { lines += line; });
  tt::TextFile{file}.for_each_ordered_json_line(
      [&](const nlohmann::ordered_json&, std::int64_t line) { lines += line; });
  EXPECT(lines == 2);
}

void config(const fs::path& folder) {
  const tt::Config settings = tt::Config::from_json(nlohmann::ordered_json::parse(R"({
    "max_steps": 4, "warmup_ratio": 0.5,
    "callbacks": {"ema": {"decay": 0.5, "evaluate": true}, "layer_stats": {"steps": 2, "depth": 1}, "nan_trace": {},
                  "profile": {"budget": 0.01}, "progress": {"keys": ["loss"]},
                  "reduce_on_plateau": {"metric": "eval_loss", "factor": 0.5, "patience": 1, "threshold": 0,
                                        "cooldown": 1, "min_lr": 0, "greater_is_better": false}},
    "trackers": {"wandb": {"project": "p", "entity": "e", "run_name": "r", "group": "g", "tags": ["t"]}}})"));
  settings.read_all([&] { EXPECT(tt::read_arguments(settings).warmup_ratio == 0.5); });
  tt::RunSetup setup;
  tt::configure(setup, settings);
  EXPECT(setup.find_callback<tt::Ema>() && setup.find_callback<tt::LayerStats>() &&
         setup.find_callback<tt::NanTrace>());
  EXPECT(setup.find_callback<tt::Profile>() && setup.find_callback<tt::ReduceOnPlateau>());

  const tt::WandbTracker wandb{
      tt::WandbOptions{.project = "p", .entity = "e", .run_name = "r", .group = "g", .tags = {"t"}, .path = folder}};
  EXPECT(wandb.name() == "wandb" && wandb.sync_options().at("group") == "g" && wandb.delivery().batch_values > 0);
  EXPECT(tt::ProgressBarOptions{.plain_interval = 1, .stream = stdout, .keys = {"loss"}}.keys.size() == 1);
}

void profile_rows() {
  using Profile = tt::StepProfile;
  const Profile profile{
      .waterfall = {Profile::Share{.name = "data", .seconds = 1, .share = 1}},
      .operators = {Profile::Operator{.name = "aten::mm",
                                      .module = "fc",
                                      .calls = 1,
                                      .seconds = 1,
                                      .flops = 2,
                                      .bytes = 3,
                                      .seconds_lost = 0.5,
                                      .shapes = {"[1x1]"},
                                      .line = ""}},
      .modules = {Profile::Module{
          .name = "fc", .type = "Linear", .depth = 1, .forward_seconds = 1, .backward_seconds = 2, .flops = 2}},
      .memory_at_peak = {Profile::Memory{.name = "weights", .operator_name = "", .module = "", .gib = 1}},
      .device_waits = {Profile::Wait{.name = "aten::item", .module = "fc", .calls = 1, .line = ""}},
      .patterns = {Profile::Pattern{.name = "copies",
                                    .operator_name = "aten::clone",
                                    .module = "fc",
                                    .calls = 1,
                                    .seconds = 1,
                                    .gain_seconds = 1,
                                    .line = ""}},
      .peaks = {Profile::Peak{.name = "aten::mm", .fixed_gib = 1, .gib_per_sample = 0.5}}};
  EXPECT(profile.tensor_peak_gib(4) == 3 && profile != Profile{} && json(profile).contains("waterfall"));
}

void training(const fs::path& folder) {
  const tt::TrainingArguments args{.output_dir = folder / "run",
                                   .max_steps = 12,
                                   .logging_steps = 4,
                                   .eval_steps = 6,
                                   .save_strategy = tt::IntervalStrategy::best,
                                   .metric_for_best_model = "eval_loss"};
  with_trainer(args, [&](auto& trainer, torch::optim::SGD& /*optimizer*/) {
    tt::Ema& ema = trainer.add_callback(tt::Ema{tt::EmaOptions{.decay = 0.5, .evaluate = true}});
    tt::LayerStats& layers = trainer.add_callback(tt::LayerStats{tt::LayerStatsOptions{.steps = 2, .depth = 1}});
    tt::Profile& profile = trainer.add_callback(tt::Profile{tt::ProfileOptions{.budget = 0.01}});
    layers.set_options(layers.options());
    profile.set_options(profile.options());
    trainer.add_callback(tt::NanTrace{});
    trainer.add_callback(tt::ReduceOnPlateau{tt::ReduceOnPlateauOptions{.metric = "eval_loss",
                                                                        .factor = 0.5,
                                                                        .patience = 1,
                                                                        .threshold = 0,
                                                                        .cooldown = 0,
                                                                        .min_lr = 0,
                                                                        .greater_is_better = false}});
    trainer.set_metrics([](const tt::Gathered& gathered, tt::Logs& logs) {
      tt::ClassificationMetrics{tt::ClassificationMetricsOptions{.class_names = {"a", "b"}}}(gathered, logs);
      EXPECT(gathered["logits"].size(0) == 4 && gathered.at("labels").size(0) == 4);
    });
    trainer.on_log([](tt::Context& ctx) {
      ctx.logs.histogram("values", torch::arange(4));
      ctx.logs.image("picture", torch::eye(2));
    });

    const tt::TrainOutput output = trainer.train();
    EXPECT(output.profile && output.best_checkpoint && output.last_checkpoint && trainer.figures().global_step == 12);
    EXPECT(fs::exists(folder / "run/media.jsonl") && tt::read_train_output(folder / "run/train_output.json").profile);
    EXPECT(trainer.evaluate().contains("eval_accuracy"));
    EXPECT(trainer.predict(std::vector{torch::eye(2), torch::eye(2)}, [](const Tensor& x) { return x; }).size(0) == 4);
    const std::shared_ptr<void> averaged = ema.use();
    EXPECT(ema.options().decay == 0.5 && ema.save_tensors().contains("weight"));
  });
}

/// All that a checkpoint can hold beside a model and its optimizer.
struct Parts {
  template <class Keeper>
  void add_to(Keeper& keeper) {
    keeper.add_model("other", other);
    keeper.add_optimizer("other_optimizer", optimizer);
    keeper.add_tensor("hidden", hidden);
    keeper.add_scheduler("decay", decay);
    keeper.add_scheduler("plateau", plateau);
    keeper.add_scheduler("own", schedule);
    keeper.add_state("cursor", cursor);
  }

  torch::nn::Linear other{1, 1};
  std::unique_ptr<torch::optim::SGD> optimizer = std::make_unique<torch::optim::SGD>(other->parameters(), 0.1);
  Tensor hidden;
  torch::optim::StepLR decay{*optimizer, 2};
  torch::optim::ReduceLROnPlateauScheduler plateau{*optimizer};
  Counter schedule;
  Counter cursor;
};

void resuming() {
  const auto train = [](const tt::TrainingArguments& args) {
    return with_trainer(args, [](auto& trainer, torch::optim::SGD& /*optimizer*/) {
      Parts parts;
      parts.add_to(trainer);
      trainer.add_callback(Total{});
      return trainer.train();
    });
  };
  const tt::ResumeCheck check = tt::check_resume(train, {.max_steps = 4});
  EXPECT(check.exact && check.differences.empty() && check.resumed_step > 0 && check.advice.empty());
  const tt::ResumeDifference difference{.name = "loss", .step = 3, .amount = 0.5};
  const tt::ResumeCheck failed{.exact = false, .differences = {difference}, .resumed_step = 2, .advice = "advice"};
  EXPECT(fmt::format("{}", failed).find("loss") != std::string::npos);
}

void own_loop(const fs::path& folder) {
  struct Chip : tt::Device {
    [[nodiscard]] std::optional<std::string> library() const override { return "guard"; }
    [[nodiscard]] bool is_capturing() const noexcept override { return false; }
  };
  double now = 0;
  tt::Run run{{.output_dir = folder / "own", .max_steps = 20},
              {.clock = [&] { return now; }, .device = std::make_shared<Chip>(), .warn = quiet().warn}};
  Parts parts;
  tt::Checkpoints checkpoints{run};
  parts.add_to(checkpoints);
  const tt::Ema& ema = run.add_callback(tt::Ema{parts.other, {.decay = 0.5}});
  const tt::LayerStats& layers = run.add_callback(tt::LayerStats{parts.other, {.steps = 1}});
  run.add_callback(tt::NanTrace{parts.other});
  run.add_callback(tt::ReduceOnPlateau{*parts.optimizer, {.patience = 1}});
  EXPECT(tt::Profile{parts.other, {.budget = 0.5}}.name() == "Profile");

  run.begin();
  while (!run.should_stop()) {
    run.step_begin();
    const Tensor loss = parts.other(torch::ones({1, 1})).sum();
    loss.backward();
    layers.read_gradients();
    now += 1;
    run.step_end(loss);
  }
  EXPECT(run.figures().global_step == 20);
  checkpoints.finish();
  const std::optional<tt::PredictedRuntime> job = run.end().predict_runtime({.max_steps = 200});
  EXPECT(job && job->seconds > 100 && job->low <= job->seconds && job->seconds <= job->high);
  EXPECT(ema.save_tensors().contains("bias"));
}

void groups() {
  struct Alone : tt::Group {
    void unblock() noexcept override {}
  };
  // This backend has no collective, so the store does the work.
  struct Backend : c10d::Backend {
    Backend() : c10d::Backend(0, 1) {}
  };
  const std::shared_ptr<tt::C10dGroup> group = tt::C10dGroup::with_store(
      c10::make_intrusive<Backend>(), torch::kCPU, c10::make_intrusive<c10d::HashStore>(), std::make_shared<Alone>());
  std::array<double, 1> numbers{2};
  group->sum(numbers);
  group->unblock();
  EXPECT(numbers[0] == 2 && group->size() == 1);
}

void exported(const fs::path& file) {
  tt::Exported model{file, tt::ExportedOptions{.eval_file = {}, .recompute_layers = false}};
  model.to(torch::kCPU);
  model.to(torch::kFloat);
  model.to(torch::kCPU, torch::kFloat);
  Tensor root;
  const tt::Exported::ForwardHook keep = [&](const Tensor& /*input*/, const Tensor& output) { return root = output; };
  model.register_forward_hook("root", keep);
  const Tensor x = torch::full({3, 4}, 4.0);
  const Tensor y = model.forward(x);
  EXPECT(y.equal(model.outputs({x}).front()) && root.equal(x / 2));
}

void operators() {
  const Tensor x = torch::full({1}, 3.0, torch::requires_grad());
  tt::recompute([](const Tensor& a, const Tensor& b) { return a * b; }, x, x).backward();
  tt::recompute([](const std::vector<Tensor>& list) { return list[0].square(); }, std::vector{x}).backward();
  EXPECT(x.grad().item<float>() == 12);
  EXPECT(tt::allocation_failure(std::make_exception_ptr(std::bad_alloc{})) && !tt::allocation_failure(nullptr));

  // These two last for the process, and their results depend on the machine.
  [[maybe_unused]] const bool has_heap = tt::use_tensor_heap();
  [[maybe_unused]] const bool has_onednn = tt::use_onednn_products();
  EXPECT(torch::ones({128, 128}).mm(torch::ones({128, 128})).eq(128).all().item<bool>());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const fs::path folder = fs::temp_directory_path() / ("torchtally-names-" + std::to_string(std::random_device{}()));
  fs::create_directories(folder);
  try {
    arguments_and_schedules();
    text(folder);
    config(folder);
    profile_rows();
    training(folder);
    resuming();
    own_loop(folder);
    groups();
    exported(argv[1]);
    operators();
  } catch (const std::exception& error) {
    expect(false, error.what(), __LINE__);
  }
  fs::remove_all(folder);
  return failures == 0 ? 0 : 1;
}
