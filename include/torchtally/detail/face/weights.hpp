#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

// What code without LibTorch can ask about models and accelerators. The torch layer sets the hooks at start-up. No
// definition here depends on what else a file includes, so all files of a program agree.

namespace torch::nn {
class Module;
}  // namespace torch::nn
namespace torch::jit {
struct Module;
}  // namespace torch::jit

namespace torchtally::detail {

/// A parameter or a buffer.
struct Weight {
  /// No other weight has the same for as long as this object lives.
  const void* identity = nullptr;
  std::int64_t bytes = 0;
  std::function<bool()> is_alive{};
};

inline std::atomic<std::vector<Weight> (*)(const torch::nn::Module&)> module_weigher{nullptr};
inline std::atomic<std::vector<Weight> (*)(const torch::jit::Module&)> script_module_weigher{nullptr};
inline std::atomic<void (*)()> accelerator_waiter{nullptr};

template <class T, class Module>
concept KindOf = std::is_convertible_v<const std::remove_cvref_t<T>*, const Module*>;
template <class T>
concept AnyModule = KindOf<T, torch::nn::Module> || KindOf<T, torch::jit::Module>;
/// A holder or pointer of a module, or a pointer to either.
template <class T>
concept LeadsToModule = requires(const T& pointer) {
  { *pointer } -> AnyModule;
} || requires(const T& pointer) {
  { **pointer } -> AnyModule;
};

/// A model's parameters and buffers. Absent for anything else, and in a program without the torch layer.
template <class T>
std::optional<std::vector<Weight>> weights_in([[maybe_unused]] const T& value) {
  if constexpr (KindOf<T, torch::nn::Module>) {
    if (const auto weigher = module_weigher.load()) return weigher(value);
  } else if constexpr (KindOf<T, torch::jit::Module>) {
    if (const auto weigher = script_module_weigher.load()) return weigher(value);
  } else if constexpr (LeadsToModule<T>) {
    if constexpr (requires { !value; }) {
      if (!value) return std::nullopt;  // A loader may answer with no model.
    }
    return weights_in(*value);
  }
  return std::nullopt;
}

/// Waits for every accelerator that this process uses.
inline void wait_for_accelerators() {
  if (const auto wait = accelerator_waiter.load()) wait();
}

}  // namespace torchtally::detail
