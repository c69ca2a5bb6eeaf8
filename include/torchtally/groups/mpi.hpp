#pragma once

// Needs MPI 3: link torchtally::mpi.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "torchtally/core/environment.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/groups/detail/engines.hpp"
#include "torchtally/groups/detail/mpi_sliced_sum.hpp"

namespace torchtally {

struct MpiOptions {
  /// The most seconds that a collective waits for the other ranks.
  double timeout = 1800;
  /// The group works on duplicates, so that its messages never meet yours.
  MPI_Comm communicator = MPI_COMM_WORLD;
};

/// The ranks of an MPI communicator. Making one is a collective. If MPI has not been initialized it does that, and
/// finalizes it when the program exits, unless a rank has failed.
class MpiGroup final : public Group {
 public:
  explicit MpiGroup(const MpiOptions& options = {}) : timeout_(options.timeout) {
    detail::check_timeout("MpiGroup", timeout_);
    initialize();
    check(MPI_Comm_dup(options.communicator, &communicator_));
    check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
    check(MPI_Comm_dup(communicator_, &for_second_halves_));
    check(MPI_Comm_rank(communicator_, &rank_));
    check(MPI_Comm_size(communicator_, &size_));
  }
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;

  ~MpiGroup() override {
    int finalized = 0;
    if (MPI_Finalized(&finalized) != MPI_SUCCESS || finalized != 0) return;
    if (std::uncaught_exceptions() > exceptions_at_first_) abandon("an exception ended it");
    if (!problem_.empty()) return;
    MPI_Comm_free(&for_second_halves_);
    MPI_Comm_free(&communicator_);
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    if (own.size() > longest_call) detail::fail("MpiGroup", "cannot gather {} bytes from each rank", own.size());
    const auto count = static_cast<int>(own.size());
    Call call{*this};
    call.add(MPI_Iallgather, own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE);
    call.wait();
  }

  void broadcast(std::span<std::byte> bytes) override {
    Call call{*this};
    in_pieces(bytes, [&](void* piece, int count) { call.add(MPI_Ibcast, piece, count, MPI_BYTE, 0); });
    call.wait();
  }

  void sum(std::span<double> numbers) override { start_sum_of(numbers, MPI_DOUBLE)->wait(); }
  [[nodiscard]] std::unique_ptr<PendingSum> start_sum(std::span<float> numbers) override {
    if (numbers.size() > longest_call || !detail::MpiSlicedSum::suits(numbers.size(), size_)) {
      return start_sum_of(numbers, MPI_FLOAT);
    }
    auto call = std::make_unique<Call>(*this);
    call->sum_in_slices(numbers);
    return call;
  }

  /// Sends each rank a notice, so that none has to wait for its timeout.
  void abandon(std::string_view reason) noexcept override {
    if (!problem_.empty() || size_ == 1) return;
    give_up("this rank has failed, and the group cannot be used again");
    // MPI may read it until the process ends.
    static Notice notice;
    notice = {.calls_done = calls_done_};
    reason.substr(0, reason.find('\n')).copy(notice.reason.data(), notice.reason.size() - 1);
    std::vector<MPI_Request> sends(static_cast<std::size_t>(size_), MPI_REQUEST_NULL);
    for (int other = 0; other < size_; ++other) {
      if (other == rank_) continue;
      MPI_Isend(&notice, sizeof notice, MPI_BYTE, other, 0, communicator_, &sends[static_cast<std::size_t>(other)]);
    }
    const double deadline = detail::steady_seconds() + 1;
    for (int sent = 0; sent == 0 && detail::steady_seconds() < deadline; std::this_thread::yield()) {
      if (MPI_Testall(size_, sends.data(), &sent, MPI_STATUSES_IGNORE) != MPI_SUCCESS) return;
    }
  }

 private:
  static constexpr std::size_t longest_call = std::size_t{1} << 30U;  // MPI counts in an int.

  struct Notice {
    /// So many collectives can still be completed by the others.
    std::uint64_t calls_done = 0;
    std::array<char, 500> reason{};
  };

  /// One collective. None of MPI's blocking calls has a timeout, so it is started and then tested.
  class Call final : public PendingSum {
   public:
    explicit Call(MpiGroup& group) : group_(&group), number_(++group.calls_begun_) { group.require_sound(); }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    /// MPI would go on writing to the buffers, if it were ever called again.
    ~Call() override {
      if (is_done_) return;
      std::erase(group_->in_first_half_, this);
      group_->abandon("it left a collective unfinished");
    }

    template <class Function, class... Arguments>
    void add(Function function, Arguments... arguments) {
      group_->check(function(arguments..., group_->communicator_, &requests_.emplace_back()));
    }

    void sum_in_slices(std::span<float> numbers) {
      slices_ = std::make_unique<detail::MpiSlicedSum>(numbers, group_->rank_, group_->size_);
      group_->check(slices_->start_exchange(group_->communicator_, &requests_.emplace_back()));
      group_->in_first_half_.push_back(this);
      has_second_half_ = true;
    }

    void poll() noexcept override {
      if (is_done_ || !group_->problem_.empty()) return;
      start_second_halves(*group_);
      is_done_ = !has_second_half_ && requests_are_complete();
    }

    void wait() override {
      const double start = detail::steady_seconds();
      for (poll(); !is_done_; poll()) {
        group_->require_sound();
        group_->check(group_->polling_error_);
        const double waited = detail::steady_seconds() - start;
        constexpr double spinning = 0.02;
        if (waited < spinning) {
          std::this_thread::yield();
        } else {
          group_->look_for_trouble(number_, waited);
          std::this_thread::sleep_for(std::chrono::microseconds{50});
        }
      }
      group_->calls_done_ = std::max(group_->calls_done_, number_);
    }

   private:
    /// The ranks get here at different moments, so these have a communicator of their own, and keep their order.
    static void start_second_halves(MpiGroup& group) noexcept {
      for (auto& calls = group.in_first_half_; !calls.empty() && calls.front()->requests_are_complete();) {
        Call& call = *calls.front();
        calls.pop_front();
        call.has_second_half_ = false;
        group.polling_error_ = call.slices_->add_and_start_gather(group.for_second_halves_, call.requests_.data());
      }
    }

    bool requests_are_complete() noexcept {
      int& error = group_->polling_error_;
      if (error != MPI_SUCCESS) return false;
      int done = 0;
      error = MPI_Testall(static_cast<int>(requests_.size()), requests_.data(), &done, MPI_STATUSES_IGNORE);
      return error == MPI_SUCCESS && done != 0;
    }

    MpiGroup* group_;
    std::uint64_t number_;
    std::vector<MPI_Request> requests_;
    std::unique_ptr<detail::MpiSlicedSum> slices_;
    bool has_second_half_ = false;  // One that has not begun.
    bool is_done_ = false;
  };

  static void initialize() {
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (initialized != 0) return;
    int provided = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS) {
      detail::fail<IoError>("MpiGroup", "MPI could not be initialized");
    }
    // Finalizing waits for all ranks. Without it, the launcher sees a failure and ends the job.
    static_cast<void>(std::atexit([] {
      int finalized = 0;
      if (!any_has_failed_ && MPI_Finalized(&finalized) == MPI_SUCCESS && finalized == 0) MPI_Finalize();
    }));
  }

  template <class T, class Action>
  static void in_pieces(std::span<T> items, const Action& action) {
    for (std::size_t first = 0; first < items.size(); first += longest_call) {
      action(&items[first], static_cast<int>(std::min(longest_call, items.size() - first)));
    }
  }

  template <class T>
  std::unique_ptr<PendingSum> start_sum_of(std::span<T> numbers, MPI_Datatype type) {
    auto call = std::make_unique<Call>(*this);
    in_pieces(numbers,
              [&](void* piece, int count) { call->add(MPI_Iallreduce, MPI_IN_PLACE, piece, count, type, MPI_SUM); });
    return call;
  }

  void give_up(std::string problem) {
    problem_ = std::move(problem);
    any_has_failed_ = true;
  }

  void require_sound() const {
    if (!problem_.empty()) detail::fail<PeerLostError>("MpiGroup", "{}", problem_);
  }

  void check(int error) {
    if (error == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(error, text.data(), &length);
    give_up(fmt::format("MPI failed on rank {}: {}", rank_, text.data()));
    require_sound();
  }

  void look_for_trouble(std::uint64_t call, double waited) {
    int has_notice = 0;
    MPI_Status status;
    if (!failed_rank_) check(MPI_Iprobe(MPI_ANY_SOURCE, 0, communicator_, &has_notice, &status));
    if (has_notice != 0) {
      failed_rank_ = status.MPI_SOURCE;
      check(MPI_Recv(&notice_, sizeof notice_, MPI_BYTE, *failed_rank_, 0, communicator_, MPI_STATUS_IGNORE));
    }
    if (failed_rank_ && call > notice_.calls_done) {
      give_up(fmt::format("rank {} failed: {}", *failed_rank_, detail::printable(notice_.reason.data())));
    } else if (waited > timeout_) {
      give_up(fmt::format("rank {} waited for {} s, and another rank did not answer", rank_, timeout_));
    }
    require_sound();
  }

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

namespace detail {

inline std::shared_ptr<Group> make_mpi_group(double timeout) {
  return std::make_shared<MpiGroup>(MpiOptions{.timeout = timeout});
}
inline const bool mpi_is_registered = (engines.mpi = make_mpi_group) != nullptr;

}  // namespace detail
}  // namespace torchtally
