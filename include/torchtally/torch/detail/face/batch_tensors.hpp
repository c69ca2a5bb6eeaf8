#pragma once

#include <ATen/core/Tensor.h>
#include <torch/data/example.h>

#include <concepts>
#include <cstddef>
#include <optional>
#include <ranges>
#include <tuple>
#include <type_traits>
#include <utility>

namespace torchtally::detail {

template <class T>
concept ExampleLike = requires(T& example) {
  typename T::DataType;
  example.data;
};

template <class T>
concept TupleLike = requires(T& tuple) {
  sizeof(std::tuple_size<T>);
  requires std::tuple_size_v<T> > 0;
  std::get<0>(tuple);
} && !std::ranges::range<T>;

template <class T>
concept OptionalLike = std::same_as<T, std::optional<typename T::value_type>>;

/// One that owns its members, and not a view: the tensors behind that are not the batch's to change. Nor is
/// JSON, whose members are of its own type.
template <class T>
concept ContainerLike = std::ranges::sized_range<T> && !std::ranges::view<T> &&
                        std::is_lvalue_reference_v<std::ranges::range_reference_t<T>> &&
                        !std::same_as<std::ranges::range_value_t<T>, std::remove_const_t<T>>;

/// Calls `visit` on each tensor within a batch, and gives std::true_type if its type can hold any.
template <class Batch, class Visitor>
auto for_each_tensor(Batch& batch, const Visitor& visit) {
  if constexpr (std::same_as<Batch, at::Tensor>) {
    if (batch.defined()) visit(batch);
    return std::true_type{};
  } else if constexpr (requires { batch.tensors(); }) {
    decltype(auto) tensors = batch.tensors();
    return for_each_tensor(tensors, visit);
  } else if constexpr (ExampleLike<Batch> && requires { batch.target; }) {
    auto members = std::tie(batch.data, batch.target);
    return for_each_tensor(members, visit);
  } else if constexpr (ExampleLike<Batch>) {
    return for_each_tensor(batch.data, visit);
  } else if constexpr (OptionalLike<Batch>) {
    if (batch) for_each_tensor(*batch, visit);
    return decltype(for_each_tensor(*batch, visit)){};
  } else if constexpr (TupleLike<Batch>) {
    return std::apply(
        [&](auto&... members) {
          (for_each_tensor(members, visit), ...);
          return std::disjunction<decltype(for_each_tensor(members, visit))...>{};
        },
        batch);
  } else if constexpr (ContainerLike<Batch>) {
    using Holds = decltype(for_each_tensor(*std::ranges::begin(batch), visit));
    if constexpr (Holds::value) {
      for (auto& member : batch) for_each_tensor(member, visit);
    }
    return Holds{};
  } else {
    return std::false_type{};
  }
}

template <class Batch>
concept HoldsTensors = decltype(for_each_tensor(std::declval<Batch&>(), std::declval<void (*)(at::Tensor&)>()))::value;

/// Whether a batch's tensors can be replaced, after a copy if `NeedsACopy`, without a change to anything else. A
/// container claims to be copyable whatever it holds, so its members are asked.
template <class Batch, bool NeedsACopy>
constexpr bool stands_alone() {
  constexpr bool may_be_copied = !NeedsACopy || std::is_copy_constructible_v<Batch>;
  if constexpr (std::is_reference_v<Batch>) {
    return !HoldsTensors<std::remove_cvref_t<Batch>>;
  } else if constexpr (TupleLike<Batch>) {
    return may_be_copied && []<std::size_t... Index>(std::index_sequence<Index...>) {
      return (stands_alone<std::tuple_element_t<Index, Batch>, NeedsACopy>() && ...);
    }(std::make_index_sequence<std::tuple_size_v<Batch>>{});
  } else if constexpr (OptionalLike<Batch>) {
    return stands_alone<typename Batch::value_type, NeedsACopy>();
  } else if constexpr (ContainerLike<Batch>) {
    return may_be_copied && stands_alone<std::ranges::range_value_t<Batch>, NeedsACopy>();
  } else {
    return may_be_copied;
  }
}

}  // namespace torchtally::detail
