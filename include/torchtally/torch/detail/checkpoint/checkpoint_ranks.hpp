#pragma once

// The parts of a checkpoint that differ between ranks. The first rank writes them all, so no two ever race for a
// folder.

#include <cstddef>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/support/json.hpp"
#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"

namespace torchtally::detail {

inline std::string random_file_of(std::size_t rank) { return rank == 0 ? "random" : fmt::format("random-{}", rank); }

/// A collective. On the first rank, `content` gains the other ranks' run, states and generators.
inline void add_other_ranks(Group& group, CheckpointContent& content) {
  if (group.size() == 1) return;
  nlohmann::json own{{"run", content.state.at("run")}, {"states", content.state.at("states")}};
  std::string generators;
  for (const auto& [name, state] : content.files.at(random_file_of(0))) {
    own["generators"][name] = state.nbytes();
    generators.append(static_cast<const char*>(state.const_data_ptr()), state.nbytes());
  }
  const std::vector<std::string> all = Gatherer{group}.texts(dump(own) + '\0' + generators);
  for (std::size_t rank = 1; group.rank() == 0 && rank < all.size(); ++rank) {
    std::size_t start = all[rank].find('\0');
    nlohmann::json part = nlohmann::json::parse(all[rank].substr(0, start++));
    for (const auto& [name, bytes] : part.at("generators").items()) {
      const at::Tensor state = at::empty({bytes.get<std::int64_t>()}, at::kByte);
      start += all[rank].copy(static_cast<char*>(state.mutable_data_ptr()), state.nbytes(), start);
      content.files[random_file_of(rank)][name] = state;
    }
    part.erase("generators");
    content.state["other_ranks"].push_back(std::move(part));
  }
}

/// From state.json: an array of what each rank that saved it had under this JSON pointer.
inline nlohmann::json of_each_rank(const nlohmann::json& state, const std::string& place) {
  const nlohmann::json::json_pointer pointer{place};
  nlohmann::json all = nlohmann::json::array({state.at(pointer)});
  if (!state.contains("other_ranks")) return all;
  for (const nlohmann::json& part : state.at("other_ranks")) all.push_back(part.at(pointer));
  return all;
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
