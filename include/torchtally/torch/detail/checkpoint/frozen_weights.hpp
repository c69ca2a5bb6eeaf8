#pragma once

#include <ATen/ATen.h>

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"
#include "torchtally/torch/detail/checkpoint/safetensors_tensors.hpp"

namespace torchtally::detail {

inline std::string frozen_file_of(const std::string& model) { return model + ".frozen"; }

/// Keeps a model's frozen parameters in a file of their own, which a checkpoint takes over from the one before it. A
/// weight without a gradient may still change, as an average does, so the file is compared with the weights each time.
class FrozenWeights {
 public:
  /// Takes the `frozen` tensors out of the model's file in `content`. `earlier` is the last checkpoint, or empty.
  void set_apart(const std::string& model, const TensorsByName& frozen, const std::filesystem::path& earlier,
                 CheckpointContent& content) {
    const std::filesystem::path file = tensor_file(earlier, frozen_file_of(model));
    const std::vector<std::string> unchanged = earlier.empty() ? Names{} : names_if_unchanged(file, frozen);
    for (const std::string& name : unchanged) content.files[model].erase(name);
    if (!unchanged.empty()) {
      content.taken_over.push_back(file);
      return;
    }
    for (const auto& [name, tensor] : frozen) {
      if (changing_.contains(name)) continue;
      content.files[frozen_file_of(model)][name] = tensor;
      content.files[model].erase(name);
    }
  }

 private:
  using Names = std::vector<std::string>;

  /// Empty unless every tensor in the file is still frozen, and still has those bytes.
  Names names_if_unchanged(const std::filesystem::path& file, const TensorsByName& frozen) {
    if (!std::filesystem::exists(file)) return {};
    try {
      safetensors::Reader reader{file};
      Names names;
      for (const auto& stored : reader.tensors()) {
        const auto found = frozen.find(stored.name);
        if (found == frozen.end()) continue;
        if (safetensors::has_bytes_of(found->second, reader, stored)) {
          names.push_back(stored.name);
        } else {
          changing_.insert(stored.name);
        }
      }
      return names.size() == reader.tensors().size() ? names : Names{};
    } catch (const InputError&) {  // It is damaged, so it is written anew.
      return {};
    }
  }

  std::set<std::string> changing_;
};

}  // namespace torchtally::detail
