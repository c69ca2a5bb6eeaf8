#pragma once

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "torchtally/torch/detail/recompute/draw_tape.hpp"
#include "torchtally/torch/detail/recompute/random_draws.hpp"
#include "torchtally/torch/detail/recompute/tensor_changes.hpp"

namespace torchtally::detail::recomputation {

/// What can be told of a tensor without its memory.
struct Form {
  explicit Form(const at::Tensor& tensor)
      : type(tensor.scalar_type()),
        device(tensor.device()),
        sizes(tensor.is_nested() ? Sizes{} : tensor.sizes().vec()) {}

  bool operator==(const Form&) const = default;

  /// Such as "Float [8, 128] on cpu".
  [[nodiscard]] std::string text() const {
    return fmt::format("{} [{}] on {}", c10::toString(type), fmt::join(sizes, ", "), device.str());
  }

  using Sizes = std::vector<std::int64_t>;
  at::ScalarType type;
  c10::Device device;
  Sizes sizes;
};

/// A tensor that a run uses and has not made, such as a weight.
struct Outsider {
  WeakStorage storage;  // So that no other storage can get its address.
  WeakTensor tensor;
  Version version;
  Form form;
  bool requires_grad = false;
  bool is_written = false;
};

/// A call of an operator that autograd has recorded.
struct Operation {
  std::string_view name;
  /// Of the arguments that are plain numbers.
  std::size_t hash = 0;

  bool operator==(const Operation&) const = default;
};

/// What one run of a function has done, apart from its result.
struct RunNotes {
  std::vector<Operation> operations{};
  std::unordered_map<const c10::StorageImpl*, Outsider> outsiders{};
  TensorChanges changes{};
  RandomDraws draws{};
  DrawTape::States cpu_draws{};
};

/// How the second run's operations differ from the first's, if they do.
inline std::optional<std::string> difference_of(const std::vector<Operation>& first,
                                                const std::vector<Operation>& second) {
  const auto [then, now] = std::ranges::mismatch(first, second);
  if (then == first.end() && now == second.end()) return std::nullopt;
  const std::string_view called = then != first.end() ? then->name : "nothing more";
  const std::string_view calls = now != second.end() ? now->name : "nothing more";
  if (called == calls) return fmt::format("it called {} with other arguments", calls);
  return fmt::format("it called {} where it had called {}", calls, called);
}

}  // namespace torchtally::detail::recomputation
