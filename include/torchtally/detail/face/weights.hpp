#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

namespace torchtally::detail {

/// The torch layer specializes this for models, with `static std::optional<std::int64_t> bytes(const T&)`.
template <class T>
struct WeightTraits {};

/// The bytes of a model's parameters and buffers; absent for anything that is not a model.
template <class T>
std::optional<std::int64_t> weight_bytes_of([[maybe_unused]] const T& value) {
  if constexpr (requires { WeightTraits<T>::bytes(value); }) {
    return WeightTraits<T>::bytes(value);
  } else {
    return std::nullopt;
  }
}

/// Set at start-up by the torch layer, so that code without LibTorch has one definition in every program.
inline std::atomic<void (*)()> accelerator_waiter{nullptr};

/// Waits for every accelerator that this process uses.
inline void wait_for_accelerators() {
  if (const auto wait = accelerator_waiter.load()) wait();
}

}  // namespace torchtally::detail
