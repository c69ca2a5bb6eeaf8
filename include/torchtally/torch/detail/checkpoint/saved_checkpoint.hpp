#pragma once

#include <ATen/ATen.h>

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "torchtally/detail/formats/checkpoint_state.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"
#include "torchtally/torch/detail/checkpoint/packed_tensor.hpp"

namespace torchtally::detail {

/// A checkpoint on the disk, as one rank reads it.
class SavedCheckpoint {
 public:
  SavedCheckpoint(std::filesystem::path folder, int rank)
      : folder_(std::move(folder)), state_(checkpoints::read_state(folder_)), rank_(static_cast<std::size_t>(rank)) {
    if (rank_ >= ranks()) rank_ = 0;
  }

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  [[nodiscard]] const nlohmann::json& state() const { return state_; }
  [[nodiscard]] std::size_t ranks() const { return 1 + member_of(state_, "other_ranks").size(); }

  /// What this rank saved, or the first rank if this one was not there.
  [[nodiscard]] const nlohmann::json& own() const {
    return rank_ == 0 ? state_ : state_.at("other_ranks").at(rank_ - 1);
  }

  /// An array of what each rank had under this JSON pointer.
  [[nodiscard]] nlohmann::json of_each_rank(const std::string& place) const {
    const nlohmann::json::json_pointer pointer{place};
    nlohmann::json all = nlohmann::json::array({state_.at(pointer)});
    for (const nlohmann::json& part : member_of(state_, "other_ranks")) all.push_back(part.at(pointer));
    return all;
  }

  /// The descriptions of a file's tensors that are not storable, by name.
  [[nodiscard]] const nlohmann::json& packed(const std::string& file) const {
    return member_of(member_of(state_, "packed"), file);
  }

  /// A file without tensors is not written, and reads as empty.
  [[nodiscard]] TensorsByName read(const std::string& file) const { return unpacked(file, packed(file)); }

  /// The same for a file that each rank has for itself.
  [[nodiscard]] TensorsByName read_own(const std::string& file) const {
    const nlohmann::json& own_files = member_of(own(), "files");
    return own_files.contains(file) ? unpacked(file_of_rank(file, rank_), own_files.at(file)) : read(file);
  }

 private:
  [[nodiscard]] TensorsByName unpacked(const std::string& file, const nlohmann::json& descriptions) const {
    const std::filesystem::path path = tensor_file(folder_, file);
    TensorsByName tensors = std::filesystem::exists(path) ? read_safetensors(path).tensors : TensorsByName{};
    const auto take = [&](const std::string& name) {
      at::Tensor part = tensors.at(name);
      tensors.erase(name);
      return part;
    };
    for (const auto& item : descriptions.items()) tensors[item.key()] = packed_tensor::unpack(item.value(), take);
    return tensors;
  }

  std::filesystem::path folder_;
  nlohmann::json state_;
  std::size_t rank_;
};

}  // namespace torchtally::detail
