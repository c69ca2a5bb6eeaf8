// How close ModelLoadTimer's prediction, from one load of 128 MiB, comes to real loads of other sizes.

#include <fmt/format.h>
#include <sys/mman.h>
#include <torch/torch.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "support/child_process.hpp"
#include "support/files.hpp"
#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace {

namespace tt = torchtally;

constexpr std::int64_t width = 1024;
constexpr int measured_layers = 32;
constexpr std::array layer_counts{8, 16, 64, 128};
constexpr int rounds = 9;

struct Load {
  double seconds = 0;
  std::int64_t bytes = 0;
  tt::LoadCost cost{};
};

/// A real load is a process's first: its memory is fresh from the kernel.
template <class Action>
Load in_new_process(const Action& action) {
  void* const memory = mmap(nullptr, sizeof(Load), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map memory"};
  support::ChildProcess child{[&] { *static_cast<Load*>(memory) = action(); }};
  if (child.wait() != 0) throw std::runtime_error{"the child process failed"};
  const Load load = *static_cast<Load*>(memory);
  munmap(memory, sizeof(Load));
  return load;
}

torch::nn::ModuleList make_model(int layers, bool initialized) {
  torch::nn::ModuleList model;
  for (int i = 0; i < layers; ++i) {
    if (initialized) {
      model->push_back(torch::nn::Linear{width, width});
    } else {
      const auto layer = std::make_shared<torch::nn::Module>();
      layer->register_parameter("weight", torch::empty({width, width}));
      layer->register_parameter("bias", torch::empty({width}));
      model->push_back(layer);
    }
  }
  return model;
}

Load load(const support::TempDir& dir, int layers, bool initialized) {
  return in_new_process([&] {
    const tt::ModelLoadTimer timer;
    timer.measure([&] {
      auto model = make_model(layers, initialized);
      tt::load_safetensors(model, dir / std::to_string(layers));
      return model;
    });
    return Load{timer.seconds().value(), timer.bytes().value(), timer.cost().value()};
  });
}

}  // namespace

int main() {
  const support::TempDir dir;
  in_new_process([&] {
    tt::save_safetensors(make_model(measured_layers, true), dir / std::to_string(measured_layers));
    for (const int layers : layer_counts) tt::save_safetensors(make_model(layers, true), dir / std::to_string(layers));
    return Load{};
  });

  fmt::print("Predicted over real load time: median (least to most) of {} rounds, with a warm page cache\n", rounds);
  for (const bool initialized : {true, false}) {
    std::map<int, std::vector<double>> ratios;
    for (int round = 0; round < rounds; ++round) {
      for (const int layers : layer_counts) {
        const tt::LoadCost cost = load(dir, measured_layers, initialized).cost;
        const Load real = load(dir, layers, initialized);
        const double predicted = cost.fixed_seconds + (cost.seconds_per_byte * static_cast<double>(real.bytes));
        ratios[layers].push_back(predicted / real.seconds);
      }
    }
    fmt::print("{}\n", initialized ? "Into modules with random weights" : "Into empty tensors");
    for (auto& [layers, values] : ratios) {
      std::ranges::sort(values);
      fmt::print("  {:>4} times the size  {:.2f} ({:.2f} to {:.2f})\n", static_cast<double>(layers) / measured_layers,
                 values[values.size() / 2], values.front(), values.back());
    }
  }
}
