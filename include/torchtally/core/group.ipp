#pragma once

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "torchtally/core/group.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"

namespace torchtally {
namespace detail {

template <class T>
std::vector<T> gathered_from_all(Group& group, std::span<T> own) {
  std::vector<T> all(own.size() * static_cast<std::size_t>(group.size()));
  group.all_gather(std::as_bytes(own), std::as_writable_bytes(std::span{all}));
  return all;
}

template <class T>
void sum_by_gathering(Group& group, std::span<T> numbers) {
  const std::vector<T> all = gathered_from_all(group, numbers);
  std::fill(numbers.begin(), numbers.end(), T{0});
  for (std::size_t i = 0; i < all.size(); ++i) numbers[i % numbers.size()] += all[i];
}

}  // namespace detail

TORCHTALLY_INLINE void Group::all_gather(std::span<const std::byte> own, std::span<std::byte> all) {
  if (size() != 1) detail::fail<std::logic_error>("Group", "a group of {} must override all_gather()", size());
  std::copy(own.begin(), own.end(), all.begin());
}

TORCHTALLY_INLINE void Group::broadcast(std::span<std::byte> bytes) {
  std::copy_n(detail::gathered_from_all(*this, bytes).begin(), bytes.size(), bytes.begin());
}

TORCHTALLY_INLINE void Group::sum(std::span<double> numbers) { detail::sum_by_gathering(*this, numbers); }

TORCHTALLY_INLINE std::unique_ptr<PendingSum> Group::start_sum(std::span<float> numbers) {
  detail::sum_by_gathering(*this, numbers);
  return std::make_unique<PendingSum>();
}

}  // namespace torchtally
