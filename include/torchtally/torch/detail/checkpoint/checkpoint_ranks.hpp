#pragma once

// The parts of a checkpoint that differ between ranks. The first rank writes them all, so no two ever race for a
// folder.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"
#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"
#include "torchtally/torch/detail/checkpoint/tensor_form.hpp"

namespace torchtally::detail {

/// Tells whether two ranks would write the same file.
inline nlohmann::json fingerprint_of(const CheckpointContent& content, const std::string& file) {
  nlohmann::json all = nlohmann::json::array({member_of(content.state.at("packed"), file)});
  for (const auto& [name, tensor] : content.files.at(file)) {
    all.push_back({name, form_of(tensor), safetensors::checksum_of(tensor)});
  }
  return all;
}

/// This rank's part of state.json, a zero byte, and the bytes of its generators and of its files that differ from the
/// first rank's.
inline std::string message_of_rank(Group& group, const CheckpointContent& content) {
  nlohmann::json fingerprints = nlohmann::json::object();
  for (const std::string& file : content.files_of_each_rank) fingerprints[file] = fingerprint_of(content, file);
  const nlohmann::json of_first = json_of_first_rank(group, fingerprints);
  nlohmann::json own{{"layout", nlohmann::json::array()}};
  for (const char* key : {"run", "states", "tensors"}) own[key] = member_of(content.state, key);
  std::string bytes;
  for (const std::string& file : content.files_of_each_rank) {
    if (file != random_file && member_of(of_first, file) == fingerprints.at(file)) continue;
    own["files"][file] = member_of(content.state.at("packed"), file);
    for (const auto& [name, tensor] : content.files.at(file)) {
      own["layout"].push_back({file, name, c10::toString(tensor.scalar_type()), tensor.sizes().vec()});
      safetensors::for_each_piece(tensor, [&](std::string_view piece) { bytes += piece; });
    }
  }
  return dump(own) + '\0' + bytes;
}

/// A collective, after content.pack(). On the first rank, `content` gains what the other ranks have of their own.
inline void add_other_ranks(Group& group, CheckpointContent& content) {
  if (group.size() == 1) return;
  const std::vector<std::string> all = Gatherer{group}.texts(message_of_rank(group, content));
  for (std::size_t rank = 1; group.rank() == 0 && rank < all.size(); ++rank) {
    std::size_t start = all[rank].find('\0');
    nlohmann::json part = nlohmann::json::parse(all[rank].substr(0, start++));
    for (const nlohmann::json& entry : part.at("layout")) {
      const at::Tensor tensor = empty_of_form({{"type", entry.at(2)}, {"shape", entry.at(3)}}, at::kCPU);
      start += all[rank].copy(static_cast<char*>(tensor.mutable_data_ptr()), tensor.nbytes(), start);
      content.files[file_of_rank(entry.at(0), rank)][entry.at(1)] = tensor;
    }
    part.erase("layout");
    content.state["other_ranks"].push_back(std::move(part));
  }
}

inline std::string change_of_ranks(std::int64_t ranks_then, std::int64_t accumulation_then, std::int64_t ranks,
                                   std::int64_t accumulation) {
  const std::int64_t then = ranks_then * accumulation_then;
  const std::int64_t now = ranks * accumulation;
  return fmt::format(
      "[Checkpoints] the number of ranks was {} and is now {}, so this is not exactly the run that it would have been: "
      "{}, the data is dealt anew from where it stood, and random numbers fall differently",
      ranks_then, ranks,
      then == now ? fmt::format("a step still has {} micro-batches", now)
                  : fmt::format("a step has {} micro-batches instead of {}", now, then));
}

}  // namespace torchtally::detail
