#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally {

/// A sum over the ranks that is under way. Its numbers must be left alone until wait() has returned.
class PendingSum {
 public:
  virtual ~PendingSum() = default;
  /// Lets an engine that has no thread of its own move on. Does not wait.
  virtual void poll() noexcept {}
  virtual void wait() {}
};

/// The processes that train together. This base class is a group of one; an engine must override rank(), size() and
/// all_gather(), and is faster if it overrides the rest.
///
/// Every rank must make the same collective calls in the same order, one thread at a time. Each throws a PeerLostError
/// if another rank has failed, or does not answer in time.
class Group {
 public:
  virtual ~Group() = default;
  /// Only rank 0 writes files and feeds trackers.
  [[nodiscard]] virtual int rank() const { return 0; }
  [[nodiscard]] virtual int size() const { return 1; }

  /// Each rank gives as many bytes as the others, and gets those of all, in the order of the ranks.
  virtual void all_gather(std::span<const std::byte> own, std::span<std::byte> all) {
    if (size() != 1) detail::fail<std::logic_error>("Group", "a group of {} must override all_gather()", size());
    std::copy(own.begin(), own.end(), all.begin());
  }

  /// Each rank gets the first one's bytes.
  virtual void broadcast(std::span<std::byte> bytes) {
    std::copy_n(gathered(bytes).begin(), bytes.size(), bytes.begin());
  }

  /// Each number becomes its sum over the ranks.
  virtual void sum(std::span<double> numbers) { sum_by_gathering(numbers); }
  [[nodiscard]] virtual std::unique_ptr<PendingSum> start_sum(std::span<float> numbers) {
    sum_by_gathering(numbers);
    return std::make_unique<PendingSum>();
  }

  /// This rank has failed, and will make no more collective calls. It is not itself a collective.
  virtual void abandon(std::string_view /*reason*/) noexcept {}

 private:
  template <class T>
  std::vector<T> gathered(std::span<T> own) {
    std::vector<T> all(own.size() * static_cast<std::size_t>(size()));
    all_gather(std::as_bytes(own), std::as_writable_bytes(std::span{all}));
    return all;
  }

  template <class T>
  void sum_by_gathering(std::span<T> numbers) {
    const std::vector<T> all = gathered(numbers);
    std::fill(numbers.begin(), numbers.end(), T{0});
    for (std::size_t i = 0; i < all.size(); ++i) numbers[i % numbers.size()] += all[i];
  }
};

}  // namespace torchtally
