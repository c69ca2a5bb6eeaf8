#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/standard_descriptors.hpp"
#include "torchtally/groups/detail/backends.hpp"
#include "torchtally/groups/detail/mpi_sliced_sum.hpp"
#include "torchtally/groups/mpi.hpp"

namespace torchtally {

/// One collective. None of MPI's blocking calls has a timeout, so it is started and then tested.
class MpiGroup::Call final : public PendingSum {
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

template <class T, class Action>
void MpiGroup::in_pieces(std::span<T> items, const Action& action) {
  for (std::size_t first = 0; first < items.size(); first += longest_call) {
    action(&items[first], static_cast<int>(std::min(longest_call, items.size() - first)));
  }
}

template <class T>
std::unique_ptr<PendingSum> MpiGroup::start_sum_of(std::span<T> numbers, MPI_Datatype type) {
  auto call = std::make_unique<Call>(*this);
  in_pieces(numbers,
            [&](void* piece, int count) { call->add(MPI_Iallreduce, MPI_IN_PLACE, piece, count, type, MPI_SUM); });
  return call;
}

inline MpiGroup::MpiGroup(const MpiOptions& options) : timeout_(options.timeout) {
  detail::check_timeout("MpiGroup", timeout_);
  initialize();
  check(MPI_Comm_dup(options.communicator, &communicator_));
  check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN));
  check(MPI_Comm_dup(communicator_, &for_second_halves_));
  check(MPI_Comm_rank(communicator_, &rank_));
  check(MPI_Comm_size(communicator_, &size_));
}

inline MpiGroup::~MpiGroup() {
  int finalized = 0;
  if (MPI_Finalized(&finalized) != MPI_SUCCESS || finalized != 0) return;
  if (std::uncaught_exceptions() > exceptions_at_first_) abandon("an exception ended it");
  if (!problem_.empty()) return;
  MPI_Comm_free(&for_second_halves_);
  MPI_Comm_free(&communicator_);
}

inline void MpiGroup::all_gather(std::span<const std::byte> own, std::span<std::byte> all) {
  if (own.size() > longest_call) detail::fail("MpiGroup", "cannot gather {} bytes from each rank", own.size());
  const auto count = static_cast<int>(own.size());
  Call call{*this};
  call.add(MPI_Iallgather, own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE);
  call.wait();
}

inline void MpiGroup::broadcast(std::span<std::byte> bytes) {
  Call call{*this};
  in_pieces(bytes, [&](void* piece, int count) { call.add(MPI_Ibcast, piece, count, MPI_BYTE, 0); });
  call.wait();
}

inline void MpiGroup::sum(std::span<double> numbers) { start_sum_of(numbers, MPI_DOUBLE)->wait(); }

inline std::unique_ptr<PendingSum> MpiGroup::start_sum(std::span<float> numbers) {
  if (numbers.size() > longest_call || !detail::MpiSlicedSum::suits(numbers.size(), size_)) {
    return start_sum_of(numbers, MPI_FLOAT);
  }
  auto call = std::make_unique<Call>(*this);
  call->sum_in_slices(numbers);
  return call;
}

inline void MpiGroup::abandon(std::string_view reason) noexcept {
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

inline void MpiGroup::initialize() {
  int initialized = 0;
  MPI_Initialized(&initialized);
  if (initialized != 0) return;
  detail::platform::plug_standard_descriptors();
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

inline void MpiGroup::give_up(std::string problem) {
  problem_ = std::move(problem);
  any_has_failed_ = true;
}

inline void MpiGroup::require_sound() const {
  if (!problem_.empty()) detail::fail<PeerLostError>("MpiGroup", "{}", problem_);
}

inline void MpiGroup::check(int error) {
  if (error == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(error, text.data(), &length);
  give_up(fmt::format("MPI failed on rank {}: {}", rank_, text.data()));
  require_sound();
}

inline void MpiGroup::look_for_trouble(std::uint64_t call, double waited) {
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

namespace detail {

inline std::shared_ptr<Group> make_mpi_group(double timeout) {
  return std::make_shared<MpiGroup>(MpiOptions{.timeout = timeout});
}
inline const bool mpi_is_registered = (backends.mpi = make_mpi_group) != nullptr;

}  // namespace detail
}  // namespace torchtally
