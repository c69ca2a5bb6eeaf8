#pragma once

#include <ATen/record_function.h>
#include <torch/csrc/profiler/orchestration/observer.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "torchtally/torch/detail/private_members.hpp"
#include "torchtally/torch/detail/profile/operator_values.hpp"

namespace torchtally::detail::profile {

/// Whether Kineto, or another of LibTorch's profilers, is recording this thread.
inline bool another_profiler_is_running() { return torch::profiler::impl::profilerEnabled(); }

/// Hears of each operator and node of the backward pass. The calls come from any thread, but one at a time.
class OperatorListener {
 public:
  virtual ~OperatorListener() = default;
  virtual void on_start(const at::RecordFunction& record, Values inputs) noexcept = 0;
  /// It may come without its on_start().
  virtual void on_end(const at::RecordFunction& record, Values results) noexcept = 0;
};

/// While it lives, the listener hears of this thread, and of those that LibTorch hands its state to. Make and destroy
/// it on one thread.
class OperatorFeed {
 public:
  explicit OperatorFeed(OperatorListener& listener) {
    const auto callbacks = all_callbacks(std::make_index_sequence<line_count>{});
    for (std::size_t index = 0; index < line_count; ++index) {
      Line& line = lines().at(index);
      const std::scoped_lock lock{line.mutex};
      if (line.listener != nullptr || line.is_stranded) continue;
      const auto [start, end] = callbacks.at(index);
      handle_ =
          at::addThreadLocalCallback(at::RecordFunctionCallback{start, end}.needsInputs(true).needsOutputs(true).scopes(
              {at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
      line.listener = &listener;
      line_ = &line;
      return;
    }
    throw std::runtime_error{"too many threads of this process are recording their operators at once"};
  }
  OperatorFeed(const OperatorFeed&) = delete;
  OperatorFeed& operator=(const OperatorFeed&) = delete;
  ~OperatorFeed() {
    if (is_on_its_thread()) at::removeCallback(handle_);
    const std::scoped_lock lock{line_->mutex};
    line_->listener = nullptr;
    line_->is_stranded = !is_on_its_thread();
  }

  [[nodiscard]] bool is_on_its_thread() const { return thread_ == at::RecordFunction::currentThreadId(); }

  /// The listener hears nothing while this is held.
  [[nodiscard]] std::unique_lock<std::mutex> pause() const { return std::unique_lock{line_->mutex}; }

 private:
  /// LibTorch's callbacks are plain functions, so each listener needs a pair of its own.
  struct Line {
    std::mutex mutex;
    OperatorListener* listener = nullptr;
    bool is_stranded = false;  // Only its own thread could have removed the callback, which now stays and does nothing.
  };
  using Callbacks = std::pair<at::RecordFunctionCallback::StartCallback, at::RecordFunctionCallback::EndCallback>;
  static constexpr std::size_t line_count = 32;

  static std::array<Line, line_count>& lines() {
    static auto* const all = new std::array<Line, line_count>;  // Never destroyed, as other threads may still call.
    return *all;
  }

  [[gnu::noinline]] static void tell_of_start(std::size_t index, const at::RecordFunction& record) {
    Line& line = lines().at(index);
    const std::scoped_lock lock{line.mutex};
    // inputs() checks a member that LibTorch itself, being built with NDEBUG, does not have.
    const auto inputs = private_members::member<private_members::RecordedInputs>(record);
    if (line.listener != nullptr) line.listener->on_start(record, Values(inputs.data(), inputs.size()));
  }

  [[gnu::noinline]] static void tell_of_end(std::size_t index, const at::RecordFunction& record) {
    Line& line = lines().at(index);
    const std::scoped_lock lock{line.mutex};
    if (line.listener != nullptr) line.listener->on_end(record, record.outputs());
  }

  template <std::size_t Index>
  static std::unique_ptr<at::ObserverContext> start_on(const at::RecordFunction& record) {
    tell_of_start(Index, record);
    return nullptr;
  }
  template <std::size_t Index>
  static void end_on(const at::RecordFunction& record, at::ObserverContext* /*context*/) {
    tell_of_end(Index, record);
  }
  template <std::size_t... Indices>
  static std::array<Callbacks, line_count> all_callbacks(std::index_sequence<Indices...> /*indices*/) {
    return {Callbacks{start_on<Indices>, end_on<Indices>}...};
  }

  std::uint64_t thread_ = at::RecordFunction::currentThreadId();
  Line* line_ = nullptr;
  at::CallbackHandle handle_ = at::INVALID_CALLBACK_HANDLE;
};

}  // namespace torchtally::detail::profile
