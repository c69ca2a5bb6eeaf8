#pragma once

#include <mpi.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace torchtally::detail {

/// A sum in which each rank adds up one slice of the numbers, and then hands it to all.
///
/// Open MPI's MPI_Iallreduce in place sends all numbers up a tree and down again, which takes twice as long between two
/// ranks and grows with their logarithm.
class MpiSlicedSum {
 public:
  /// Each rank exchanges messages with every other, which only pays for long slices.
  static bool suits(std::size_t numbers, int ranks) {
    constexpr std::size_t shortest_slice = 1 << 12;
    return ranks > 1 && numbers / static_cast<std::size_t>(ranks) >= shortest_slice;
  }

  /// The count of `numbers` must fit an int.
  MpiSlicedSum(std::span<float> numbers, int rank, int ranks)
      : numbers_(numbers), rank_(static_cast<std::size_t>(rank)) {
    const auto slices = static_cast<std::size_t>(ranks);
    const auto start_of = [&](std::size_t slice) { return static_cast<int>(numbers.size() * slice / slices); };
    own_count_ = start_of(rank_ + 1) - start_of(rank_);
    for (std::size_t other = 0; other < slices; ++other) {
      slices_.add(start_of(other), start_of(other + 1) - start_of(other));
      sent_.add(start_of(other), other == rank_ ? 0 : slices_.counts.back());
      received_.add(received_.end(), other == rank_ ? 0 : own_count_);
    }
    // NOLINTNEXTLINE(*-avoid-c-arrays): a vector would first fill it with zeros.
    others_parts_ = std::make_unique_for_overwrite<float[]>(static_cast<std::size_t>(received_.end()));
  }

  /// These give MPI's error code.
  int start_exchange(MPI_Comm communicator, MPI_Request* request) {
    return MPI_Ialltoallv(numbers_.data(), sent_.counts.data(), sent_.starts.data(), MPI_FLOAT, others_parts_.get(),
                          received_.counts.data(), received_.starts.data(), MPI_FLOAT, communicator, request);
  }

  /// Once the exchange is complete.
  int add_and_start_gather(MPI_Comm communicator, MPI_Request* request) noexcept {
    float* own = numbers_.data() + slices_.starts[rank_];
    for (int start = 0; start < received_.end(); start += own_count_) {
      const int error = MPI_Reduce_local(others_parts_.get() + start, own, own_count_, MPI_FLOAT, MPI_SUM);
      if (error != MPI_SUCCESS) return error;
    }
    others_parts_.reset();
    return MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, numbers_.data(), slices_.counts.data(),
                           slices_.starts.data(), MPI_FLOAT, communicator, request);
  }

 private:
  /// A stretch of a buffer for each rank.
  struct Layout {
    std::vector<int> starts;
    std::vector<int> counts;

    void add(int start, int count) {
      starts.push_back(start);
      counts.push_back(count);
    }
    [[nodiscard]] int end() const { return starts.empty() ? 0 : starts.back() + counts.back(); }
  };

  std::span<float> numbers_;
  std::size_t rank_;
  int own_count_ = 0;
  Layout slices_;
  Layout sent_;
  Layout received_;
  std::unique_ptr<float[]> others_parts_;  // NOLINT(*-avoid-c-arrays)
};

}  // namespace torchtally::detail
