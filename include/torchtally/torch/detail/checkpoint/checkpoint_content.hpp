#pragma once

#include <ATen/ATen.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "torchtally/detail/formats/checkpoint_state.hpp"
#include "torchtally/detail/support/units.hpp"
#include "torchtally/system/detail/available_memory.hpp"
#include "torchtally/torch/detail/checkpoint/host_copier.hpp"
#include "torchtally/torch/detail/checkpoint/packed_tensor.hpp"
#include "torchtally/torch/detail/checkpoint/safetensors_tensors.hpp"
#include "torchtally/torch/safetensors.hpp"

namespace torchtally::detail {

inline constexpr const char* random_file = "random";

inline std::string file_of_rank(const std::string& file, std::size_t rank) {
  return rank == 0 ? file : fmt::format("{}-{}", file, rank);
}

inline std::filesystem::path tensor_file(const std::filesystem::path& folder, const std::string& name) {
  return folder / (name + ".safetensors");
}

/// What goes into one checkpoint: a file of tensors for each name, and state.json.
struct CheckpointContent {
  std::map<std::string, TensorsByName> files{};
  nlohmann::json state{};
  /// Those of `files` that may differ from rank to rank.
  std::vector<std::string> files_of_each_rank{};
  /// Files of an earlier checkpoint that this one has too.
  std::vector<std::filesystem::path> taken_over{};
  bool is_finite = true;

  /// Leaves only tensors that safetensors can hold, and describes the others in `state`.
  void pack() {
    nlohmann::json& packed = state["packed"] = nlohmann::json::object();
    for (auto& [file, tensors] : files) {
      TensorsByName stored;
      for (const auto& [name, tensor] : tensors) {
        nlohmann::json description = packed_tensor::pack(tensor, name, stored);
        if (!description.is_string()) packed[file][name] = std::move(description);
      }
      tensors = std::move(stored);
    }
  }

  /// Puts copies on the host in place of the tensors, so that training can go on. Where memory does not allow it, gives
  /// the reason instead.
  [[nodiscard]] std::optional<std::string> snapshot() {
    std::vector<safetensors::NamedTensor> all;
    for (const auto& [file, tensors] : files) safetensors::append_tensors(tensors, all);
    const std::vector<std::size_t> first = safetensors::first_of_ties(all);
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < all.size(); ++i)
      bytes += first[i] == i ? static_cast<std::int64_t>(all[i].tensor.nbytes()) : 0;
    const auto available = available_memory_bytes();
    if (!available) return "this system does not tell how much memory is free for a copy of the tensors";
    // The other half is for the next steps, whose activations are not there now.
    if (*available / 2 < bytes) {
      return fmt::format("a copy of the tensors takes {}, which is over half of the {} of memory that is free",
                         format_bytes(static_cast<double>(bytes)), format_bytes(static_cast<double>(*available)));
    }

    HostCopier copier{bytes};
    std::size_t i = 0;
    for (auto& [file, tensors] : files) {
      for (auto& [name, tensor] : tensors) {
        all[i].tensor = first[i] != i ? all[first[i]].tensor : copier.copy(tensor);
        tensor = all[i++].tensor;
      }
    }
    copier.finish();
    return std::nullopt;
  }

  void write_to(const std::filesystem::path& folder) const {
    for (const auto& [name, tensors] : files) {
      if (!tensors.empty()) save_safetensors(tensors, tensor_file(folder, name));
    }
    for (const std::filesystem::path& file : taken_over) {
      std::error_code no_hard_links;
      std::filesystem::create_hard_link(file, folder / file.filename(), no_hard_links);
      if (no_hard_links) std::filesystem::copy_file(file, folder / file.filename());
    }
    checkpoints::write_state(folder, state);
  }
};

}  // namespace torchtally::detail
