#pragma once

#include <ATen/ATen.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/support/file.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/system/detail/available_memory.hpp"
#include "torchtally/torch/detail/checkpoint/archive_tree.hpp"
#include "torchtally/torch/detail/checkpoint/safetensors_tensors.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace torchtally::detail {

inline constexpr std::string_view checkpoint_state_file = "state.json";

inline std::filesystem::path tensor_file(const std::filesystem::path& folder, const std::string& name) {
  return folder / (name + ".safetensors");
}

/// What goes into one checkpoint: a file of tensors for each name, and state.json.
struct CheckpointContent {
  std::map<std::string, TensorsByName> files{};
  nlohmann::json state{};

  /// Puts copies on the host in place of the tensors, so that training can go on. False where memory does not allow it.
  bool snapshot() {
    std::vector<safetensors::NamedTensor> all;
    for (const auto& [file, tensors] : files) safetensors::append_tensors(tensors, all);
    for (const auto& named : all) safetensors::require_dense(named, "the checkpoint");
    const std::vector<std::size_t> first = safetensors::first_of_ties(all);
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < all.size(); ++i)
      bytes += first[i] == i ? static_cast<std::int64_t>(all[i].tensor.nbytes()) : 0;
    // The other half is for the next steps, whose activations are not there now.
    if (available_memory_bytes().value_or(0) / 2 < bytes) return false;

    std::size_t i = 0;
    for (auto& [file, tensors] : files) {
      for (auto& [name, tensor] : tensors) {
        all[i].tensor = first[i] != i ? all[first[i]].tensor
                                      : tensor.detach().to(at::TensorOptions{at::kCPU}, /*non_blocking=*/false,
                                                           /*copy=*/true, at::MemoryFormat::Contiguous);
        tensor = all[i++].tensor;
      }
    }
    return true;
  }

  void write_to(const std::filesystem::path& folder) const {
    for (const auto& [name, tensors] : files) {
      if (!tensors.empty()) save_safetensors(tensors, tensor_file(folder, name));
    }
    auto file = File::overwrite(folder / checkpoint_state_file);
    file.write(dump(state, 1) + '\n');
    file.close();
  }
};

}  // namespace torchtally::detail
