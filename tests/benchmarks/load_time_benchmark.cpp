// How close ModelLoadTimer's predictions come to real loads. Its arguments are the published files of SmolLM2-135M and
// of GPT-2, which comparison/load_time.py fetches.

#include <fmt/format.h>
#include <sys/mman.h>
#include <torch/torch.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpt2.hpp"
#include "support/child_process.hpp"
#include "support/files.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/detail/formats/safetensors_reader.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace {

namespace fs = std::filesystem;
namespace tt = torchtally;
using finetune::Gpt2;
using Model = std::shared_ptr<torch::nn::Module>;
using Shapes = std::map<std::string, std::vector<std::int64_t>>;

constexpr int rounds = 7;

/// A real load is a process's first: its memory is fresh from the kernel.
template <class Action>
auto in_new_process(const Action& action) {
  using Result = decltype(action());
  void* const memory = mmap(nullptr, sizeof(Result), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map memory"};
  support::ChildProcess child{[&] { *static_cast<Result*>(memory) = action(); }};
  if (child.wait() != 0) throw std::runtime_error{"the child process failed"};
  const Result result = *static_cast<Result*>(memory);
  munmap(memory, sizeof(Result));
  return result;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::string spread(const std::vector<double>& values) {
  return fmt::format("{:.2f} ({:.2f} to {:.2f})", median(values), std::ranges::min(values), std::ranges::max(values));
}

std::string without_dots(std::string name) {
  std::ranges::replace(name, '.', '_');
  return name;
}

/// A module for each weight. With `random`, a matrix is a Linear layer, which draws its values.
Model modules_of(const Shapes& shapes, bool random) {
  auto model = std::make_shared<torch::nn::Module>();
  for (const auto& [name, shape] : shapes) {
    if (random && shape.size() == 2) {
      model->register_module(without_dots(name),
                             torch::nn::Linear{torch::nn::LinearOptions{shape[1], shape[0]}.bias(false)});
    } else {
      const Model layer = model->register_module(without_dots(name), std::make_shared<torch::nn::Module>());
      layer->register_parameter("weight", torch::empty(shape));
    }
  }
  return model;
}

struct Case {
  std::string title;
  std::function<Model()> build;
  /// Each is one call of measure(). The first comes with the building, unless the model is built beforehand.
  std::vector<std::function<void(const Model&)>> loads;
  bool is_built_beforehand = false;

  [[nodiscard]] Model measure(const tt::ModelLoadTimer& timer) const {
    Model model = is_built_beforehand ? build() : nullptr;
    for (const auto& load : loads) {
      timer.measure([&] {
        if (!model) model = build();
        load(model);
      });
    }
    return model;
  }
};

/// The load's three parts, and then the prediction.
std::array<double, 4> summary_after(const Case& start) {
  const tt::ModelLoadTimer timer;
  const Model model = start.measure(timer);
  tt::Run run;
  run.add_callback(timer);
  run.attach(tt::footprint(model));
  run.begin();
  const tt::Logs logs = run.end().metrics;
  return {logs.number("model_load_read_time").value(), logs.number("model_load_convert_time").value(),
          logs.number("model_load_build_time").value(), logs.number("predicted_load_time").value()};
}

void compare_with_saved_weights(const Case& start) {
  const support::TempDir saved;
  in_new_process([&] {
    tt::save_safetensors(start.measure(tt::ModelLoadTimer{}), saved.path());
    return true;
  });
  Case again = start;
  again.loads = {[&](const Model& model) { tt::load_safetensors(model, saved.path()); }};

  std::array<std::vector<double>, 4> figures;
  std::vector<double> real;
  std::vector<double> ratios;
  for (int round = 0; round < rounds; ++round) {
    const auto summary = in_new_process([&] { return summary_after(start); });
    for (std::size_t i = 0; i < summary.size(); ++i) figures.at(i).push_back(summary.at(i));
    real.push_back(in_new_process([&] {
      const tt::ModelLoadTimer timer;
      const Model model = again.measure(timer);
      return timer.seconds().value();
    }));
    ratios.push_back(summary.back() / real.back());
  }
  fmt::print("{:<54}{:>6.3f}{:>9.3f}{:>7.3f}{:>11.3f}{:>7.3f}  {}\n", start.title, median(figures[0]),
             median(figures[1]), median(figures[2]), median(figures[3]), median(real), spread(ratios));
  static_cast<void>(std::fflush(stdout));
}

std::vector<Case> smollm2_cases(const fs::path& file) {
  Shapes shapes;
  const tt::detail::safetensors::Reader reader{file};
  for (const auto& tensor : reader.tensors()) shapes[tensor.name] = tensor.shape;
  const auto load = [file](const Model& model) {
    tt::load_safetensors(model, file,
                         {.rename = [](const std::string& name) { return without_dots(name) + ".weight"; }});
  };
  const auto random = [shapes] { return modules_of(shapes, true); };
  return {{"SmolLM2-135M, bf16 into fp32, random weights", random, {load}},
          {"SmolLM2-135M, bf16 into fp32, empty tensors", [shapes] { return modules_of(shapes, false); }, {load}},
          {"SmolLM2-135M, bf16 into fp32, built beforehand", random, {load}, true}};
}

/// `adapter` is where to put a file of LoRA weights.
std::vector<Case> gpt2_cases(const fs::path& file, const fs::path& adapter) {
  const auto builder = [](Gpt2::Weights weights, torch::ScalarType type, bool with_lora) {
    return [=]() -> Model {
      auto model = std::make_shared<Gpt2>(finetune::Gpt2Config{}, type, weights);
      if (with_lora) model->add_lora(8, 8);
      return model;
    };
  };
  const auto only_lora = [](const std::string& name) -> std::optional<std::string> {
    return name.find(".lora_") != std::string::npos ? std::optional{name} : std::nullopt;
  };
  const auto without_masks = [](const std::string& name) -> std::optional<std::string> {
    return name.ends_with(".attn.bias") ? std::nullopt : std::optional{"transformer." + name};
  };
  const auto load_base = [=](const Model& model) {
    tt::load_safetensors(model, file, {.rename = without_masks, .allow_missing = true});
  };
  const auto load_adapter = [=](const Model& model) { tt::load_safetensors(model, adapter, {.allow_missing = true}); };
  const auto empty_with_lora = builder(Gpt2::Weights::unset, torch::kFloat, true);
  in_new_process([&] {
    tt::save_safetensors(empty_with_lora(), adapter, {.rename = only_lora});
    return true;
  });
  return {{"GPT-2, fp32, random weights", builder(Gpt2::Weights::random, torch::kFloat, false), {load_base}},
          {"GPT-2, fp32, empty tensors", builder(Gpt2::Weights::unset, torch::kFloat, false), {load_base}},
          {"GPT-2, fp32 into bf16, empty tensors", builder(Gpt2::Weights::unset, torch::kBFloat16, false), {load_base}},
          {"GPT-2 with LoRA, the base and then an adapter", empty_with_lora, {load_base, load_adapter}},
          {"GPT-2 with LoRA, only an adapter, on random weights",
           builder(Gpt2::Weights::random, torch::kFloat, true),
           {load_adapter}}};
}

/// predict() from one load of 128 MiB.
void compare_with_other_sizes() {
  constexpr int measured_layers = 32;
  const support::TempDir dir;
  const auto build = [](int layers, bool random) {
    Shapes shapes;
    for (int i = 0; i < layers; ++i) shapes[std::to_string(i)] = {1024, 1024};
    return modules_of(shapes, random);
  };
  struct Load {
    double seconds;
    std::int64_t bytes;
    tt::LoadCost cost;
  };
  const auto load = [&](int layers, bool random) {
    return in_new_process([&] {
      const tt::ModelLoadTimer timer;
      timer.measure([&] {
        Model model = build(layers, random);
        tt::load_safetensors(model, dir / std::to_string(layers));
        return model;
      });
      return Load{timer.seconds().value(), timer.bytes().value(), timer.cost().value()};
    });
  };
  in_new_process([&] {
    for (const int layers : {8, 32, 128}) tt::save_safetensors(build(layers, true), dir / std::to_string(layers));
    return true;
  });

  fmt::print("\npredict() from a load of 128 MiB\n{:<12}{:<24}{}\n", "size", "random weights", "empty tensors");
  for (const int layers : {8, 128}) {
    std::map<bool, std::vector<double>> ratios;
    for (int round = 0; round < rounds; ++round) {
      for (const bool random : {true, false}) {
        const tt::LoadCost cost = load(measured_layers, random).cost;
        const Load real = load(layers, random);
        const double predicted = cost.fixed_seconds + (cost.seconds_per_byte * static_cast<double>(real.bytes));
        ratios[random].push_back(predicted / real.seconds);
      }
    }
    fmt::print("{:<12}{:<24}{}\n", fmt::format("{} times", static_cast<double>(layers) / measured_layers),
               spread(ratios[true]), spread(ratios[false]));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    fmt::print(stderr, "expected the files of SmolLM2-135M and GPT-2: run ./run bench load_time\n");
    return 2;
  }
  const support::TempDir dir;
  fmt::print("Medians of {} rounds, with a warm page cache. A ratio is predicted over real time, with its range.\n\n",
             rounds);
  fmt::print("{:<54}{:>6}{:>9}{:>7}{:>11}{:>7}  ratio\n", "predicted_load_time, in seconds", "read", "convert", "build",
             "predicted", "real");
  for (const Case& start : smollm2_cases(argv[1])) compare_with_saved_weights(start);
  for (const Case& start : gpt2_cases(argv[2], dir / "adapter")) compare_with_saved_weights(start);
  compare_with_other_sizes();
}
