#pragma once

// The tensors of the TensorCallbacks. Like their other state, they go by the callback's name, and then by order.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"
#include "torchtally/torch/ema.hpp"
#include "torchtally/torch/tensor_callback.hpp"

namespace torchtally::detail::callback_tensors {

inline std::string file_of(std::size_t number) { return fmt::format("callback.{}", number); }

inline void save(const Run& run, CheckpointContent& content) {
  for (const TensorCallback* callback : callbacks_of_type<TensorCallback>(run)) {
    nlohmann::json& names = content.state["tensor_callbacks"];
    content.files[file_of(names.size())] = callback->save_tensors();
    content.files_of_each_rank.push_back(file_of(names.size()));
    names.push_back(callback->name());
  }
}

inline void load(Run& run, const SavedCheckpoint& saved) {
  std::vector<TensorCallback*> left = callbacks_of_type<TensorCallback>(run);
  const nlohmann::json& names = member_of(saved.state(), "tensor_callbacks");
  for (std::size_t number = 0; number < names.size(); ++number) {
    const auto name = names.at(number).get<std::string>();
    const auto found = std::ranges::find(left, name, &Callback::name);
    if (found == left.end()) {
      run.context().warn(fmt::format("[Checkpoints] the saved tensors of {} are unused: it is not registered", name));
      continue;
    }
    (*found)->load_tensors(saved.read_own(file_of(number)));
    left.erase(found);
  }
}

/// An average belongs with the weights that it was taken of, and may be what made their checkpoint the best.
inline void load_averages(Run& run, const SavedCheckpoint& saved) {
  const nlohmann::json& names = member_of(saved.state(), "tensor_callbacks");
  std::size_t number = 0;
  for (Ema* ema : callbacks_of_type<Ema>(run)) {
    while (number < names.size() && names.at(number).get<std::string>() != ema->name()) ++number;
    ema->load_tensors(number < names.size() ? saved.read_own(file_of(number)) : TensorsByName{});
    ++number;
  }
}

}  // namespace torchtally::detail::callback_tensors
