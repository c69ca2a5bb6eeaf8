// Our side of test_exported.py: trains an exported model on given batches, and then evaluates it on the first.

#include <fmt/format.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "torchtally/torch/exported.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace tt = torchtally;

namespace {

using NamedResults = std::map<std::string, torch::Tensor>;
using ExportedBatch = std::vector<torch::Tensor>;

// The file names each tensor STEP.POSITION.
std::vector<ExportedBatch> read_batches(const std::filesystem::path& file) {
  std::vector<ExportedBatch> batches;
  for (const auto& [name, tensor] : tt::read_safetensors(file).tensors) {
    const std::size_t step = std::stoul(name);
    const std::size_t position = std::stoul(name.substr(name.find('.') + 1));
    if (batches.size() <= step) batches.resize(step + 1);
    if (batches[step].size() <= position) batches[step].resize(position + 1);
    batches[step][position] = tensor;
  }
  return batches;
}

void keep_results(const std::string& prefix, const ExportedBatch& tensors, NamedResults& results) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].defined()) results[fmt::format("{}.{}", prefix, i)] = tensors[i].detach().clone();
  }
}

void train_exported(tt::Exported& model, const std::vector<ExportedBatch>& batches, NamedResults& results) {
  torch::optim::SGD optimizer{model.parameters(), 0.02};
  torch::manual_seed(1);
  for (std::size_t step = 0; step < batches.size(); ++step) {
    optimizer.zero_grad();
    const auto outputs = model.outputs(batches[step]);
    outputs.front().backward();
    keep_results(fmt::format("output.{}", step), outputs, results);
    keep_results(fmt::format("input.{}", step), batches[step], results);
    optimizer.step();
    fmt::print("{:.9g}\n", outputs.front().item<double>());
  }
  for (const auto& each : model.named_buffers()) results["buffer." + each.key()] = each.value().detach().clone();
  for (const auto& each : model.named_parameters()) results["parameter." + each.key()] = each.value().detach().clone();
}

// Gives the message with which eval mode was refused, or else an empty one.
std::string evaluate_exported(tt::Exported& model, const ExportedBatch& batch, NamedResults& results) {
  const torch::NoGradGuard no_grad;
  try {
    model.eval();
    keep_results("eval", model.outputs(batch), results);
  } catch (const tt::InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() < 3 || args.size() % 2 == 0) {
    fmt::print(stderr, "Usage: exported_peer MODEL BATCHES FOLDER [--eval-file FILE] [--hook MODULE]\n");
    return 2;
  }
  std::map<std::string, std::string> flags;
  for (std::size_t i = 3; i < args.size(); i += 2) flags[args[i]] = args[i + 1];
  torch::set_num_threads(1);

  tt::Exported model{args[0], {.eval_file = flags["--eval-file"]}};
  if (flags.contains("--hook")) {
    model.register_forward_hook(flags["--hook"], [](const torch::Tensor& input, const torch::Tensor& output) {
      return output.tanh() + input.mean();
    });
  }

  const std::filesystem::path folder = args[2];
  const auto batches = read_batches(args[1]);
  NamedResults results;
  train_exported(model, batches, results);
  std::filesystem::create_directories(folder);
  tt::save_safetensors(model, folder / "weights.safetensors");
  const std::string refusal = evaluate_exported(model, batches.at(0), results);
  tt::save_safetensors(results, folder / "results.safetensors", {.metadata = {{"eval_refusal", refusal}}});
  return 0;
} catch (const tt::InputError& error) {
  std::fputs(error.what(), stderr);
  return 3;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
