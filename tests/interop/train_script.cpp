// Trains a TorchScript module, whose forward gives its loss, on each tensor of a safetensors file. Prints the output.
// A third argument adds a Profile that records as many steps as it can.

#include <torch/csrc/jit/serialization/import.h>

#include <torchtally/torchtally.hpp>

namespace tt = torchtally;

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  torch::jit::Module model = torch::jit::load(argv[1]);
  tt::Trainer trainer{model, torch::optim::SGD{tt::detail::parameters_of(model), 0.0},
                      tt::read_safetensors(argv[2]).tensors,
                      [&](const auto& named) { return model.forward({named.second}).toTensor(); }};
  trainer.add_callback(tt::Mfu{{.peak_flops = 1e15}});
  if (argc > 3) trainer.add_callback(tt::Profile{{.budget = 1}});
  fmt::print("{}\n", nlohmann::json(trainer.train()).dump());
}
