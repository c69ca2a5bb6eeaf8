#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace torchtally {

/// The arithmetic that matrix products run in. A device has a different peak rate for each.
enum class Precision : std::uint8_t {
  fp64,  ///< 64-bit floating point.
  fp32,  ///< 32-bit floating point.
  tf32,  ///< NVIDIA's TensorFloat-32, which multiplies float32 with 10 bits of mantissa.
  bf16,  ///< bfloat16.
  fp16,  ///< IEEE half precision.
  fp8,   ///< 8-bit floating point.
  int8,  ///< 8-bit integers.
};
/// How logs and config files spell each Precision, in the order of the enum.
inline constexpr std::array<std::string_view, 7> precision_names{"fp64", "fp32", "tf32", "bf16", "fp16", "fp8", "int8"};

/// The name of one Precision.
constexpr std::string_view to_string(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}

}  // namespace torchtally
