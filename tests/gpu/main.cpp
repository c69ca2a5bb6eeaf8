// One part of ./run gpu-check: gpu_check PART DEVICE [--small] [--plant-faults]. runner/main.py starts it.

#include <torch/version.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <string>
#include <vector>

#include "check.hpp"

namespace gpu_check {
namespace {

void print_line(const nlohmann::json& line) {
  fmt::print("{}\n", line.dump());
  static_cast<void>(std::fflush(stdout));
}

nlohmann::json number_or_null(std::optional<double> number) {
  return number ? nlohmann::json(*number) : nlohmann::json();
}

/// Of the first GPU, or else of the CPU.
void describe_device(const Setting& /*setting*/) {
  const int gpus = static_cast<unsigned char>(torch::cuda::device_count());
  const torch::Device device = gpus > 0 ? torch::Device{torch::kCUDA, 0} : torch::Device{torch::kCPU};
  const torch::Tensor matrix = torch::arange(4.0).view({2, 2}).to(device);
  const bool computes = matrix.mm(matrix).sum().item<double>() == 22;
  print_line({{"kind", "device"},
              {"name", tt::environment(device).device->name()},
              {"gpus", gpus},
              {"computes", computes},
              {"versions", "torchtally " TORCHTALLY_VERSION ", LibTorch " TORCH_VERSION}});
}

void run_part(const std::vector<std::string>& words) {
  const std::map<std::string, void (*)(const Setting&)> parts{{"device", describe_device},
                                                              {"events", check_events},
                                                              {"allocator", check_allocator},
                                                              {"nvml", check_nvml},
                                                              {"flops", check_flops},
                                                              {"nccl", check_nccl},
                                                              {"ranks", check_ranks},
                                                              {"adamw", check_adamw},
                                                              {"infinity", check_infinity},
                                                              {"resume", check_resume},
                                                              {"prefetch", check_prefetch},
                                                              {"loss", check_loss},
                                                              {"recompute", check_recompute},
                                                              {"attention", time_attention},
                                                              {"peak", check_peak},
                                                              {"mlp", time_mlp},
                                                              {"sustained", check_sustained},
                                                              {"quiet", check_quiet_steps},
                                                              {"lstm", check_lstm},
                                                              {"graph", check_graph},
                                                              {"out-of-memory", check_out_of_memory}};
  if (words.size() < 2 || !parts.contains(words[0])) {
    throw tt::InputError{"expected a part and a device; start this program through ./run gpu-check"};
  }
  parts.at(words[0])({.device = torch::Device{words[1]},
                      .is_small = std::ranges::count(words, "--small") > 0,
                      .plants_fault = std::ranges::count(words, "--plant-faults") > 0});
}

}  // namespace

void expect_count(std::string_view what, std::optional<double> got, double expected) {
  print_line({{"kind", "count"}, {"what", what}, {"got", number_or_null(got)}, {"expected", expected}});
}

void expect_true(std::string_view what, bool holds) {
  print_line({{"kind", "fact"}, {"what", what}, {"holds", holds}});
}

void expect_value(std::string_view what, std::optional<double> got, std::optional<double> expected, double margin) {
  print_line({{"kind", "value"},
              {"what", what},
              {"got", number_or_null(got)},
              {"expected", number_or_null(expected)},
              {"margin", margin}});
}

void expect_close(std::string_view what, const torch::Tensor& got, const torch::Tensor& expected, double margin) {
  const torch::Tensor reference = joined({expected});
  const torch::Tensor error = (joined({got}) - reference).norm() / reference.norm();
  expect_value(fmt::format("{}, relative error", what), error.item<double>(), 0, margin);
}

void note_figure(std::string_view what, std::optional<double> got) {
  print_line({{"kind", "figure"}, {"what", what}, {"got", number_or_null(got)}});
}

void note_skipped(std::string_view why) { print_line({{"kind", "skipped"}, {"what", why}}); }

torch::nn::Sequential seeded_mlp(torch::Device device, double dropout) {
  namespace nn = torch::nn;
  torch::manual_seed(0);
  nn::Sequential model{nn::Linear{32, 64}, nn::ReLU{}, nn::Dropout{dropout}, nn::Linear{64, 8}};
  model->to(device);
  return model;
}

torch::Tensor joined(const std::vector<torch::Tensor>& tensors) {
  std::vector<torch::Tensor> flat;
  flat.reserve(tensors.size());
  for (const torch::Tensor& tensor : tensors) flat.push_back(tensor.detach().cpu().to(torch::kDouble).flatten());
  return torch::cat(flat);
}

}  // namespace gpu_check

int main(int argc, char** argv) try {
  gpu_check::run_part({argv + 1, argv + argc});
  return 0;
} catch (const c10::Error& error) {
  fmt::print(stderr, "{}\n{}\n", error.what(), error.what_without_backtrace());  // The runner shows the last line.
  return 1;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
