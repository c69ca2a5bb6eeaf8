#pragma once

// LibTorch's values for the file's numbers, which are those of torch/_export/serde/schema.py.

#include <c10/core/Layout.h>
#include <c10/core/MemoryFormat.h>
#include <c10/core/ScalarType.h>
#include <fmt/format.h>

#include <array>
#include <cstddef>
#include <string_view>

#include "torchtally/detail/exported/program_reader.hpp"

namespace torchtally::detail::exported {

/// `values` begins at the number `first`.
template <class Value, std::size_t Size, class Code>
Value decoded(const std::array<Value, Size>& values, std::size_t first, Code code, std::string_view what) {
  const auto number = static_cast<std::size_t>(code);
  if (number >= first && number - first < Size) return values.at(number - first);
  throw Unsupported{fmt::format("it has a {} with the unknown number {}", what, number)};
}

inline c10::ScalarType decoded(ScalarTypeCode code) {
  using enum c10::ScalarType;
  constexpr std::array early{Byte,   Char,        Short,        Int,           Long, Half,    Float,
                             Double, ComplexHalf, ComplexFloat, ComplexDouble, Bool, BFloat16};
  constexpr std::array late{UInt16,          Float8_e4m3fn,  Float8_e5m2, Float8_e4m3fnuz,
                            Float8_e5m2fnuz, Float8_e8m0fnu, UInt32,      UInt64};
  return code < ScalarTypeCode{28} ? decoded(early, 1, code, "dtype") : decoded(late, 28, code, "dtype");
}

inline c10::Layout decoded(LayoutCode code) {
  using enum c10::Layout;
  return decoded(std::array{Sparse, SparseCsr, SparseCsc, SparseBsr, SparseBsc, Mkldnn, Strided}, 1, code, "layout");
}

inline c10::MemoryFormat decoded(MemoryFormatCode code) {
  using enum c10::MemoryFormat;
  return decoded(std::array{Contiguous, ChannelsLast, ChannelsLast3d, Preserve}, 1, code, "memory format");
}

}  // namespace torchtally::detail::exported
