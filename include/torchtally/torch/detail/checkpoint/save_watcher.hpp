#pragma once

#include <cstdint>

#include "torchtally/torch/detail/checkpoint/checkpoint_content.hpp"

namespace torchtally::detail {

/// How check_resume() sees into the program that it calls: each save on this thread is shown to the current watcher.
class SaveWatcher {
 public:
  virtual ~SaveWatcher() = default;

  /// Gives whether the checkpoint is to be written too.
  virtual bool look_at(std::int64_t step, const CheckpointContent& content) = 0;

  static SaveWatcher*& current() {
    thread_local SaveWatcher* watcher = nullptr;
    return watcher;
  }
};

}  // namespace torchtally::detail
