#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "torchtally/core/error.hpp"

namespace torchtally {

/// A sum over the ranks that is under way. Leave its numbers alone until wait() has returned.
class PendingSum {
 public:
  virtual ~PendingSum() = default;

  /// Moves the sum on without waiting, for a group that has no thread of its own.
  virtual void poll() noexcept {}
  /// Returns once the numbers hold the sums.
  virtual void wait() {}
};

/// The processes that train together. This base class is a group of one. A group of your own need only override rank(),
/// size() and all_gather(). Every rank must make the same collective calls in the same order, from one thread at a
/// time. A collective throws a PeerLostError if another rank has failed, or does not answer in time.
class Group {
 public:
  virtual ~Group() = default;

  /// This process's number, from 0. Only rank 0 writes files and feeds trackers.
  [[nodiscard]] virtual int rank() const { return 0; }
  /// The number of ranks.
  [[nodiscard]] virtual int size() const { return 1; }

  /// Fills `all` with every rank's `own`, in the order of the ranks. Each rank must give the same number of bytes.
  virtual void all_gather(std::span<const std::byte> own, std::span<std::byte> all);
  /// Copies rank 0's bytes to every rank.
  virtual void broadcast(std::span<std::byte> bytes);
  /// Replaces each number with its sum over the ranks.
  virtual void sum(std::span<double> numbers);
  /// As sum(), but it may return before the sums are there. Call wait() on the result.
  [[nodiscard]] virtual std::unique_ptr<PendingSum> start_sum(std::span<float> numbers);

  /// Makes any collective that blocks the device end soon. A failing Run calls this before it closes its files.
  virtual void unblock() noexcept {}
  /// Tells the other ranks that this one has failed, and will make no more collective calls. It is not a collective.
  virtual void abandon(std::string_view /*reason*/) noexcept {}
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/core/group.ipp"
#endif
