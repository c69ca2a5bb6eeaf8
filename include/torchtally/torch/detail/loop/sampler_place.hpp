#pragma once

#include <cstdint>

namespace torchtally::detail {

/// How the Trainer reaches a sampler that a loader keeps private: it leaves this for the loader's begin(). The sampler
/// goes where it says, or if it says nothing, writes down where it begins.
struct SamplerPlace {
  std::int64_t epoch = -1;
  std::int64_t batches = 0;
  bool answered = false;

  static SamplerPlace*& pending() {
    thread_local SamplerPlace* place = nullptr;
    return place;
  }
};

}  // namespace torchtally::detail
