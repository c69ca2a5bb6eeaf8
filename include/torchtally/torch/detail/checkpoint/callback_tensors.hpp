#pragma once

// The tensors of the TensorCallbacks. Like their other state, they go by the callback's name, and then by order.

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "torchtally/detail/face/run_access.hpp"
#include "torchtally/torch/detail/checkpoint/saved_checkpoint.hpp"
#include "torchtally/torch/tensor_callback.hpp"

namespace torchtally::detail::callback_tensors {

inline std::vector<TensorCallback*> callbacks_of(const Run& run) {
  std::vector<TensorCallback*> found;
  for (const Listener& listener : RunAccess::listeners(run)) {
    if (auto* callback = dynamic_cast<TensorCallback*>(listener.callback.get())) found.push_back(callback);
  }
  return found;
}

inline std::string file_of(std::size_t number) { return fmt::format("callback.{}", number); }

inline void save(const Run& run, CheckpointContent& content) {
  for (const TensorCallback* callback : callbacks_of(run)) {
    nlohmann::json& names = content.state["tensor_callbacks"];
    content.files[file_of(names.size())] = callback->save_tensors();
    content.files_of_each_rank.push_back(file_of(names.size()));
    names.push_back(callback->name());
  }
}

inline void load(Run& run, const SavedCheckpoint& saved) {
  std::vector<TensorCallback*> left = callbacks_of(run);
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

}  // namespace torchtally::detail::callback_tensors
