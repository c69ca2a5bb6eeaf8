#pragma once

#include <cstdint>
#include <memory>

namespace torchtally::detail {

/// The library's own helpers that a loop's batches came through.
struct DataPath {
  /// How many batches a Prefetch keeps ready, or 0.
  std::int64_t read_ahead = 0;
  bool by_length = false;
};

/// The calls of cuDNN's attention that had a shape for the first time, and the host's time in them.
struct NewAttentionShapes {
  std::int64_t count = 0;
  double seconds = 0;
};

/// What the library's parts tell each other about a thread, where the user's code stands between them.
struct ThreadNotes {
  static ThreadNotes& of_this_thread() {
    thread_local ThreadNotes notes;
    return notes;
  }

  /// Since a Run last looked.
  DataPath data{};
  NewAttentionShapes attention{};
  bool logged_in_a_capture = false;
  /// The thread is a Prefetch's.
  bool reads_ahead = false;
  /// It has called recompute() with gradients, since an Mfu began on it.
  bool recomputes = false;
  /// Some part of the Run that began on this thread.
  std::weak_ptr<const void> run{};
};

}  // namespace torchtally::detail
