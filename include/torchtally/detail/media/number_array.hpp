#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace torchtally::detail {

/// A tensor as code without LibTorch sees it.
struct NumberArray {
  using Visit = std::function<void(std::span<const double>)>;

  std::vector<std::int64_t> shape{};
  /// Whether its type is an integer. A bool is not.
  bool is_integer = false;
  /// Gives all values in row-major order, in pieces, so that no large tensor is copied as doubles.
  std::function<void(const Visit&)> for_each_piece{};
};

}  // namespace torchtally::detail
