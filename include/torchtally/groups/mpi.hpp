#pragma once

/// @file
/// Needs MPI 3: link torchtally::mpi. Including this header also lets join_job() use MPI.

#include <mpi.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "torchtally/core/environment.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/core/group.hpp"

namespace torchtally {

/// Which ranks an MpiGroup joins, and how long it waits for them.
struct MpiOptions {
  /// The most seconds that a collective waits for the other ranks: above 0.
  double timeout = 1800;
  /// The ranks to join. The group works on duplicates of this communicator, so its messages never meet yours.
  MPI_Comm communicator = MPI_COMM_WORLD;
};

/// The ranks of an MPI communicator, as a Group for Environment::group. It needs no LibTorch.
///
/// Every collective throws a PeerLostError if MPI reports an error, another rank has failed, or the timeout passes. The
/// group cannot be used after that.
class MpiGroup final : public Group {
 public:
  /// All ranks must construct their groups together. If MPI has not been initialized, the constructor initializes it,
  /// and MPI is finalized when the program exits, unless a rank has failed.
  ///
  /// Throws an InputError for a timeout out of range, and an IoError if MPI cannot be initialized.
  explicit MpiGroup(const MpiOptions& options = {});
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;
  /// If an exception is unwinding the stack, calls abandon().
  ~MpiGroup() override;

  /// This process's rank in the communicator, from 0.
  [[nodiscard]] int rank() const override { return rank_; }
  /// The number of ranks in the communicator.
  [[nodiscard]] int size() const override { return size_; }

  /// Gives every rank the bytes of all ranks. Throws an InputError for more than 1 GiB from each rank.
  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override;
  /// Gives every rank the bytes of rank 0.
  void broadcast(std::span<std::byte> bytes) override;
  /// Replaces each number with its sum over the ranks.
  void sum(std::span<double> numbers) override;
  /// Starts a sum over the ranks, which moves on during the result's poll() and wait(). The result must not outlive the
  /// group, and destroying the result before the sum is complete abandons the group.
  [[nodiscard]] std::unique_ptr<PendingSum> start_sum(std::span<float> numbers) override;

  /// Sends every other rank the first line of `reason`, so that none has to wait for its timeout. Takes at most a
  /// second.
  void abandon(std::string_view reason) noexcept override;

 private:
  class Call;

  struct Notice {
    /// So many collectives can still be completed by the others.
    std::uint64_t calls_done = 0;
    std::array<char, 500> reason{};
  };

  static void initialize();
  template <class T, class Action>
  static void in_pieces(std::span<T> items, const Action& action);
  template <class T>
  std::unique_ptr<PendingSum> start_sum_of(std::span<T> numbers, MPI_Datatype type);
  void give_up(std::string problem);
  void require_sound() const;
  void check(int error);
  void look_for_trouble(std::uint64_t call, double waited);

  static constexpr std::size_t longest_call = std::size_t{1} << 30U;  // MPI counts in an int.
  static inline bool any_has_failed_ = false;

  double timeout_;
  int exceptions_at_first_ = std::uncaught_exceptions();
  MPI_Comm communicator_ = MPI_COMM_NULL;
  MPI_Comm for_second_halves_ = MPI_COMM_NULL;
  std::deque<Call*> in_first_half_;
  int polling_error_ = MPI_SUCCESS;  // poll() cannot throw, so wait() does.
  int rank_ = 0;
  int size_ = 1;
  std::uint64_t calls_begun_ = 0;
  std::uint64_t calls_done_ = 0;
  std::optional<int> failed_rank_;
  Notice notice_;
  std::string problem_;  // Empty while the group can be used.
};

}  // namespace torchtally

#include "torchtally/groups/mpi.ipp"
