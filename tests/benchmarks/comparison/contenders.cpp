// The C++ contenders of ./run bench. compare.py starts one as `contenders NAME FOLDER`, and gives it its turns.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <torchtally/torchtally.hpp>
#include <vector>

#include "gpt2.hpp"
#include "train.hpp"

#include "torchtally/detail/support/clock.hpp"

namespace tt = torchtally;
namespace fs = std::filesystem;
using nlohmann::json;
using torch::Tensor;

namespace {

/// Reports the turn that has ended, and waits for the next. The end of the input ends the process.
void end_turn(json report) {
  static double start = tt::detail::steady_seconds();
  report["seconds"] = tt::detail::steady_seconds() - start;
  report["torch"] = TORCH_VERSION;
  report["threads"] = torch::get_num_threads();
  fmt::print("{}\n", report.dump());
  if (std::fflush(stdout) != 0 || std::getchar() == EOF) std::_Exit(0);
  start = tt::detail::steady_seconds();
}

/// A turn lasts from one record to the next.
struct Turns : tt::Callback {
  void on_train_begin(tt::Context& /*ctx*/) override { end_turn({}); }
  void on_log(tt::Context& ctx) override {
    json report{{"loss", ctx.state.loss().value()}};
    if (const auto flops = ctx.logs.number("flops_per_second")) {
      report["flops_per_sample"] = *flops / ctx.logs.number("samples_per_second").value();
    }
    end_turn(report);
  }
};

struct Batch {
  Tensor inputs;
  Tensor labels;
};

struct Workload {
  explicit Workload(const fs::path& folder) {
    const json config = json::parse(std::ifstream{folder / "config.json"});
    args = {.max_steps = config.at("max_steps").get<std::int64_t>(),
            .max_grad_norm = config.at("max_grad_norm").get<double>(),
            .logging_steps = config.at("logging_steps").get<std::int64_t>()};
    settings.lr(config.at("learning_rate").get<double>()).weight_decay(config.at("weight_decay").get<double>());
    if (fs::exists(folder / "model/config.json")) {
      use_gpt2(finetune::read_gpt2_config(folder / "model/config.json"));
    } else {
      use_mlp();
    }
    tt::load_safetensors(model, folder / "model");
    const auto tensors = tt::read_safetensors(folder / "batches.safetensors").tensors;
    for (std::size_t step = 0; step < config.at("max_steps").get<std::size_t>(); ++step) {
      const std::size_t index = step % (tensors.size() / 2);
      batches.push_back({tensors.at(fmt::format("inputs.{}", index)), tensors.at(fmt::format("labels.{}", index))});
    }
  }

  void use_mlp() {
    torch::nn::Sequential mlp{torch::nn::Linear{32, 64}, torch::nn::ReLU{}, torch::nn::Linear{64, 1}};
    model = mlp.ptr();
    loss = [mlp](const Batch& batch) mutable { return torch::mse_loss(mlp->forward(batch.inputs), batch.labels); };
  }

  /// The usual way: logits for every position, then LibTorch's loss.
  void use_gpt2(const finetune::Gpt2Config& config) {
    const auto gpt2 = std::make_shared<finetune::Gpt2>(config, torch::kCPU, finetune::Gpt2::Weights::unset);
    model = gpt2;
    loss = [gpt2](const Batch& batch) {
      const Tensor targets = torch::constant_pad_nd(batch.labels.slice(1, 1), {0, 1}, -100);
      return torch::cross_entropy_loss(gpt2->forward(batch.inputs).flatten(0, 1), targets.flatten());
    };
  }

  tt::TrainingArguments args;
  torch::optim::AdamWOptions settings;
  std::shared_ptr<torch::nn::Module> model;
  std::function<Tensor(const Batch&)> loss;
  std::vector<Batch> batches;
};

void by_hand(const Workload& workload) {
  const std::vector<Tensor> parameters = workload.model->parameters();
  torch::optim::AdamW optimizer{tt::decay_groups(*workload.model, workload.settings)};
  end_turn({});
  std::int64_t step = 0;
  for (const Batch& batch : workload.batches) {
    optimizer.zero_grad();
    const Tensor loss = workload.loss(batch);
    loss.backward();
    if (workload.args.max_grad_norm > 0) torch::nn::utils::clip_grad_norm_(parameters, workload.args.max_grad_norm);
    optimizer.step();
    if (++step % workload.args.logging_steps == 0) end_turn({{"loss", loss.item<double>()}});
  }
}

void by_trainer(const Workload& workload, bool tuned) {
  if (tuned) {
    tt::keep_freed_memory();
    tt::use_onednn_products();
    tt::use_tensor_heap();
  }
  const auto groups = tt::decay_groups(*workload.model, workload.settings);
  const auto optimizer = tuned ? std::make_shared<tt::AdamW>(groups) : std::make_shared<torch::optim::AdamW>(groups);
  const auto step = [&](const Batch& batch) {
    return tt::StepResult{workload.loss(batch), {.samples = batch.inputs.size(0)}};
  };
  tt::Trainer trainer{workload.model, *optimizer, workload.batches, step, workload.args};
  trainer.add_callback(tt::Mfu{});
  trainer.add_callback(tt::CpuMemory{});
  trainer.add_callback(tt::GpuMemory{});
  trainer.add_callback(Turns{});
  trainer.train();
}

/// The program itself, but for the lines that it prints.
void by_finetune(const fs::path& folder) {
  const std::string config = (folder / "config.json").string();
  const std::string output = (folder / "finetune").string();
  const std::vector command{"finetune", "--config", config.c_str(), "--output-dir", output.c_str()};
  tt::RunSetup extras;
  extras.add_callback(Turns{});
  finetune::train(finetune::parse_command_line(static_cast<int>(command.size()), command.data()).value(), extras);
}

[[noreturn]] void report_peak() {
  const tt::Environment environment = tt::environment(torch::kCPU);
  end_turn({});
  while (true) end_turn({{"flops_per_second", environment.device->measure_peak_flops(tt::Precision::fp32).value()}});
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string name = argv[1];
  const fs::path folder = argv[2];
  if (name == "peak") report_peak();
  if (name == "plain") {
    by_hand(Workload{folder});
  } else if (name == "tuned" && fs::exists(folder / "model/config.json")) {
    by_finetune(folder);
  } else {
    by_trainer(Workload{folder}, name == "tuned");
  }
}
