#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json.hpp>

namespace torchtally::detail {

/// Turns a count of batches into a place among a sampler's indices, also after the batch size has changed. The sampler
/// keeps it up to date, as only the sampler is told the batch size.
struct SamplerStride {
  /// 0 until the sampler has dealt a batch.
  std::int64_t batch_size = 0;
  /// Added to batches * ranks * batch_size.
  std::int64_t offset = 0;
  /// What decides the order.
  std::uint64_t size = 0;
  std::uint64_t seed = 0;

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(SamplerStride, batch_size, offset, size, seed)
};

/// How the Trainer reaches a sampler that a loader keeps private: it leaves this for the loader's begin(). The sampler
/// goes where it says, or if it says nothing, writes down where it begins.
struct SamplerPlace {
  std::int64_t epoch = -1;
  std::int64_t batches = 0;
  std::shared_ptr<SamplerStride> stride = std::make_shared<SamplerStride>();
  bool answered = false;

  static SamplerPlace*& pending() {
    thread_local SamplerPlace* place = nullptr;
    return place;
  }
};

}  // namespace torchtally::detail
