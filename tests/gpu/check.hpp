#pragma once

#include <torch/torch.h>

#include <optional>
#include <string_view>
#include <torchtally/torchtally.hpp>

#include "gpt2_config.hpp"

// The parts of ./run gpu-check that are written in C++. Each prints lines of JSON, which runner/report.py judges.
namespace gpu_check {

namespace tt = torchtally;

/// What a part runs on, and how.
struct Setting {
  torch::Device device = torch::kCPU;
  /// For a CPU or a stand-in.
  bool is_small = false;
  /// torchtally's side of each comparison of trained values gets a fault, which the part must report.
  bool plants_fault = false;

  template <class T>
  [[nodiscard]] T sized(T full, T small) const {
    return is_small ? small : full;
  }
  [[nodiscard]] finetune::Gpt2Config gpt2() const {
    return sized<finetune::Gpt2Config>({},
                                       {.vocab_size = 64, .n_positions = 16, .n_embd = 32, .n_layer = 2, .n_head = 2});
  }
};

/// What the host's code decides, such as a count. It holds on a stand-in too.
void expect_count(std::string_view what, std::optional<double> got, double expected);
void expect_true(std::string_view what, bool holds);
/// What the device computes or measures.
void expect_value(std::string_view what, std::optional<double> got, std::optional<double> expected, double margin);
/// The norm of the difference, over the norm of `expected`.
void expect_close(std::string_view what, const torch::Tensor& got, const torch::Tensor& expected, double margin);
/// A measurement with no right answer.
void note_figure(std::string_view what, std::optional<double> got);
void note_skipped(std::string_view why);

/// Two layers with dropout between them, whose weights are the same at each call.
torch::nn::Sequential seeded_mlp(torch::Device device, double dropout = 0);
/// Their ends joined, as one vector on the host.
torch::Tensor joined(const std::vector<torch::Tensor>& tensors);

// instruments.cpp
void check_events(const Setting& setting);
void check_allocator(const Setting& setting);
void check_nvml(const Setting& setting);
void check_flops(const Setting& setting);
void check_nccl(const Setting& setting);
void check_ranks(const Setting& setting);
// values.cpp
void check_adamw(const Setting& setting);
void check_infinity(const Setting& setting);
void check_resume(const Setting& setting);
void check_prefetch(const Setting& setting);
void check_loss(const Setting& setting);
void check_recompute(const Setting& setting);
// speeds.cpp
void time_attention(const Setting& setting);
void check_peak(const Setting& setting);
void time_mlp(const Setting& setting);
void check_sustained(const Setting& setting);
// corners.cpp
void check_quiet_steps(const Setting& setting);
void check_lstm(const Setting& setting);
void check_graph(const Setting& setting);
void check_out_of_memory(const Setting& setting);

}  // namespace gpu_check
