#pragma once

// Turns a node's arguments into what an operator takes, as Python's bindings do.

#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "torchtally/detail/exported/fields.hpp"
#include "torchtally/detail/exported/graph.hpp"
#include "torchtally/torch/detail/exported/codes.hpp"

namespace torchtally::detail::exported {

using Values = std::vector<c10::IValue>;

/// The device that a model is on now, in place of the one that it was exported on.
struct Move {
  std::string_view home;
  c10::Device device;

  [[nodiscard]] c10::Device operator()(const DeviceName& name) const {
    return type_of(name) == home ? device : c10::Device{name.text};
  }
};

/// `length` is that of a list for which one number may stand, as in `int[2] stride`.
inline c10::IValue converted(c10::IValue value, const c10::Type& type, std::size_t length = 1) {
  if (const auto* optional = type.castRaw<c10::OptionalType>()) {
    return value.isNone() ? value : converted(std::move(value), *optional->getElementType(), length);
  }
  if (value.isNone() && type.kind() == c10::TypeKind::TensorType) return at::Tensor{};
  if (!value.isScalar()) return value;
  if (const auto* list = type.castRaw<c10::ListType>()) {
    c10::impl::GenericList items{list->getElementType()};
    items.resize(length, converted(std::move(value), *list->getElementType()));
    return items;
  }
  switch (type.kind()) {
    case c10::TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(value.toScalar());
    case c10::TypeKind::FloatType:
      return value.toScalar().toDouble();
    case c10::TypeKind::IntType:
      return value.toScalar().toLong();
    case c10::TypeKind::BoolType:
      return value.toScalar().toBool();
    default:
      return value;
  }
}

inline c10::TypePtr item_type_of(const c10::Type& type) {
  if (const auto* optional = type.castRaw<c10::OptionalType>()) return item_type_of(*optional->getElementType());
  const auto* list = type.castRaw<c10::ListType>();
  return list != nullptr ? list->getElementType() : c10::TypePtr{c10::AnyType::get()};
}

inline c10::IValue value_of(const Argument& argument, const c10::Type& type, const Values& slots, const Move& move) {
  const auto read = [&]<class T>(const T& value) -> c10::IValue {
    if constexpr (std::is_same_v<T, Slot>) {
      return slots[value.index];
    } else if constexpr (std::is_same_v<T, Argument::List>) {
      const c10::TypePtr item_type = item_type_of(type);
      c10::impl::GenericList items{item_type};
      items.reserve(value.size());
      for (const Argument& item : value)
        items.push_back(converted(value_of(item, *item_type, slots, move), *item_type));
      return items;
    } else if constexpr (std::is_same_v<T, DeviceName>) {
      return move(value);
    } else if constexpr (std::is_enum_v<T>) {
      return decoded(value);
    } else if constexpr (std::is_same_v<T, std::complex<double>>) {
      return c10::complex<double>{value};
    } else if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, Subgraph>) {
      return {};
    } else {
      return value;
    }
  };
  return std::visit(read, argument.value);
}

inline bool is_an_extreme_of_float32(const c10::IValue& value) {
  return value.isDouble() && std::abs(value.toDouble()) == double{std::numeric_limits<float>::max()};
}

/// A graph has `finfo(x.dtype).min` as a number, which no longer fits `x` under mixed precision.
inline void narrow_extremes(Values& arguments) {
  const auto first = std::ranges::find_if(arguments, [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().is_floating_point();
  });
  const at::ScalarType type = first != arguments.end() ? first->toTensor().scalar_type() : at::kFloat;
  if (type != at::kHalf && type != at::kBFloat16) return;
  const float largest =
      type == at::kHalf ? float{std::numeric_limits<at::Half>::max()} : float{std::numeric_limits<at::BFloat16>::max()};
  for (c10::IValue& value : arguments) {
    if (is_an_extreme_of_float32(value)) value = std::copysign(double{largest}, value.toDouble());
  }
}

/// One argument of a call. A constant is converted once.
class Operand {
 public:
  explicit Operand(c10::IValue constant) : constant_(std::move(constant)) {}

  explicit Operand(Argument argument, c10::TypePtr type = c10::AnyType::get(), std::size_t length = 1)
      : argument_(std::move(argument)), type_(std::move(type)), length_(length) {
    if (!varies(argument_)) constant_ = value({}, {"", c10::kCPU});
  }

  [[nodiscard]] const std::optional<c10::IValue>& constant() const { return constant_; }
  [[nodiscard]] const Argument& argument() const { return argument_; }

  [[nodiscard]] c10::IValue value(const Values& slots, const Move& move) const {
    return constant_ ? *constant_ : converted(value_of(argument_, *type_, slots, move), *type_, length_);
  }

 private:
  static bool varies(const Argument& argument) {
    if (const auto* list = argument.get_if<Argument::List>()) return std::ranges::any_of(*list, varies);
    return argument.get_if<Slot>() != nullptr || argument.get_if<DeviceName>() != nullptr;
  }

  Argument argument_;
  c10::TypePtr type_;
  std::size_t length_ = 1;
  std::optional<c10::IValue> constant_;
};

}  // namespace torchtally::detail::exported
