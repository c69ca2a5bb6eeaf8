// Our side of test_safetensors.py.

#include <fmt/format.h>
#include <torch/torch.h>

#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "torchtally/torch/exported.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace tt = torchtally;

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() == 3 && args[0] == "linear") {
    const torch::nn::Linear layer{2, 3};
    fmt::print("{}\n", tt::load_safetensors(layer, args[1]).bytes);
    tt::save_safetensors(layer, args[2]);
  } else if (args.size() == 4 && args[0] == "copy") {
    const auto content = tt::read_safetensors(args[1]);
    tt::save_safetensors(content.tensors, args[2],
                         {.max_shard_bytes = std::stoll(args[3]), .metadata = content.metadata});
  } else if (args.size() == 4 && args[0] == "exported") {
    const tt::Exported model{args[1]};
    tt::load_safetensors(model, args[2]);
    tt::save_safetensors(model, args[3]);
  } else {
    fmt::print(stderr,
               "Usage: safetensors_peer linear FROM TO | copy FROM TO MAX_SHARD_BYTES | exported MODEL FROM TO\n");
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
