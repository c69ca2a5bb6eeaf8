#pragma once

#include <memory>
#include <string_view>
#include <type_traits>

namespace at {
class Tensor;
}  // namespace at

namespace torchtally {
namespace detail {

class DeferredNumber;

/// A number, on the host or still on its device. A tensor has none while its work is only being captured in a graph.
struct Scalar {
  double host = 0;
  std::shared_ptr<DeferredNumber> deferred{};
  bool is_absent = false;
};

/// The torch layer specializes this for tensors, with `static Scalar convert(const T&, std::string_view what)`.
template <class T>
struct ScalarTraits;

/// `what` names the value in an error.
template <class T>
Scalar to_scalar(const T& value, [[maybe_unused]] std::string_view what) {
  if constexpr (std::is_arithmetic_v<T>) {
    return {.host = static_cast<double>(value)};
  } else {
    static_assert(requires { sizeof(ScalarTraits<T>); }, "to pass a tensor, include <torchtally/torch/device.hpp>");
    return ScalarTraits<T>::convert(value, what);
  }
}

}  // namespace detail

/// A number, or a tensor of one element. A file that passes a tensor must include torchtally.hpp or torch/device.hpp.
template <class T>
concept ScalarLike = std::is_arithmetic_v<T> || std::is_same_v<T, at::Tensor>;

}  // namespace torchtally
