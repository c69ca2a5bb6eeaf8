#pragma once

#include <cstdint>
#include <memory>
#include <optional>

namespace torch::nn {
class Module;
}  // namespace torch::nn

namespace without_torch {

/// The size that a ModelLoadTimer gives a loader of this model, in a file that includes nothing of LibTorch.
std::optional<std::int64_t> loaded_bytes(const std::shared_ptr<torch::nn::Module>& model);

}  // namespace without_torch
