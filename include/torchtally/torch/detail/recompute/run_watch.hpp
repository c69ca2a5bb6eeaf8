#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/graph_task.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/detail/face/fail.hpp"
#include "torchtally/torch/detail/private_members.hpp"
#include "torchtally/torch/detail/recompute/run_notes.hpp"

namespace torchtally::detail::recomputation {

inline constexpr const char* component = "recompute";

/// While it lives, it takes notes of the operators that this thread calls. The function is a black box, so only they
/// tell which buffers and generators it changes.
class RunWatch {
 public:
  /// The first run of a function is part of any run around it, and a second run is not.
  enum class Run : std::uint8_t { first, second };

  RunWatch(RunNotes& notes, Run run)
      : notes_(&notes),
        interrupted_(std::exchange(innermost_, this)),
        outer_(run == Run::first ? interrupted_ : nullptr) {
    if (interrupted_ != nullptr) return;
    callback_ = at::addThreadLocalCallback(
        at::RecordFunctionCallback{on_start, on_end}.needsInputs(true).needsOutputs(true).scopes(
            {at::RecordScope::FUNCTION}));
  }
  RunWatch(const RunWatch&) = delete;
  RunWatch& operator=(const RunWatch&) = delete;
  ~RunWatch() {
    if (callback_) at::removeCallback(*callback_);
    innermost_ = interrupted_;
  }

  /// LibTorch would turn an exception in a callback into a warning.
  void throw_any_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  using Values = c10::ArrayRef<c10::IValue>;

  /// An operator that the function itself has called, and not one inside that.
  struct OpenCall {
    const at::RecordFunction* record = nullptr;
    std::uint64_t next_node = 0;
    std::size_t hash = 0;
    /// The outsiders that it changes.
    std::vector<at::Tensor> written{};
  };

  static std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& record) {
    const std::optional<c10::OperatorName> name = innermost_ != nullptr ? record.operator_name() : std::nullopt;
    const auto op = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
    if (!op) return nullptr;
    const auto inputs = private_members::member<private_members::RecordedInputs>(record);
    const Values arguments(inputs.data(), inputs.size());
    tell_all([&](RunWatch& watch) { watch.start(record, *op, arguments); });
    return nullptr;
  }

  static void on_end(const at::RecordFunction& record, at::ObserverContext* /*context*/) {
    tell_all([&](RunWatch& watch) {
      if (watch.call_.record == &record) watch.end(record);
    });
  }

  template <class Event>
  static void tell_all(const Event& event) {
    for (RunWatch* watch = innermost_; watch != nullptr; watch = watch->outer_) {
      try {
        if (!watch->failure_) event(*watch);
      } catch (...) {
        watch->failure_ = std::current_exception();
      }
    }
  }

  /// Only those whose elements lie in one storage.
  template <class Visitor>
  static void for_each_tensor(const c10::IValue& value, const Visitor& visit) {
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
    }
    if (!value.isTensor() || !value.toTensor().defined()) return;
    const at::Tensor& tensor = value.toTensor();
    if (tensor.layout() == at::kStrided && tensor.has_storage() && !tensor.is_nested() && !tensor.is_quantized()) {
      visit(tensor, tensor.storage().unsafeGetStorageImpl());
    }
  }

  static std::size_t hash_of_numbers(const c10::IValue& value) {
    if (value.isDouble()) return c10::get_hash(value.toDouble());
    if (value.isInt()) return c10::get_hash(value.toInt());
    if (value.isBool()) return c10::get_hash(value.toBool());
    return value.isIntList() ? c10::get_hash(value.toIntVector()) : 0;
  }

  /// The schemas of the norms do not declare that they update their statistics.
  static bool is_written(const c10::Argument& argument) {
    const bool is_declared = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    return is_declared || argument.name() == "running_mean" || argument.name() == "running_var";
  }

  /// Only a part of a backward pass inside the function is seen here, so the two runs are not compared in that.
  [[nodiscard]] bool is_in_an_inner_pass() const {
    return torch::autograd::get_current_graph_task_id() != backward_pass_;
  }

  void start(const at::RecordFunction& record, const c10::OperatorHandle& op, Values arguments) {
    const c10::FunctionSchema& schema = op.schema();
    if (call_.record == nullptr) {
      call_ = {.record = &record, .next_node = at::sequence_number::peek()};
      for (const c10::IValue& value : arguments) note_argument(value);
    }
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const c10::Argument& argument = schema.arguments().at(index);
      const c10::IValue& value = arguments[index];
      if (is_written(argument)) note_write(value);
      if (value.isNone() && argument.name() == "generator") note_draw(op, arguments);
    }
    if (schema.name() == "aten::native_dropout") note_draw(op, arguments);
  }

  void note_argument(const c10::IValue& value) {
    call_.hash = c10::hash_combine(call_.hash, hash_of_numbers(value));
    if (value.isGenerator()) notes_->draws.keep(value.toGenerator());
    if (value.isDevice()) notes_->draws.keep_default_of(value.toDevice());
    for_each_tensor(value, [&](const at::Tensor& tensor, const c10::StorageImpl* storage) {
      if (made_.contains(storage) || notes_->outsiders.contains(storage)) return;
      notes_->draws.keep_default_of(tensor.device());
      notes_->outsiders.emplace(
          storage, Outsider{tensor.storage().getWeakStorageImpl(), WeakTensor{tensor.getIntrusivePtr()},
                            Version{tensor}, Form{tensor}, tensor.requires_grad() && !is_in_an_inner_pass()});
    });
  }

  void note_write(const c10::IValue& value) {
    for_each_tensor(value, [&](const at::Tensor& tensor, const c10::StorageImpl* storage) {
      const auto found = notes_->outsiders.find(storage);
      if (found == notes_->outsiders.end()) return;
      found->second.is_written = true;
      call_.written.push_back(tensor);
      const at::DisableRecordFunctionGuard unwatched;
      notes_->changes.keep(tensor);
    });
  }

  void note_draw(const c10::OperatorHandle& op, Values arguments) {
    const std::optional<c10::Device> device = device_among(arguments);
    const bool is_left_to_the_tape = device && device->is_cpu() && op.operator_name().getNamespace() == "aten";
    if (device && !is_left_to_the_tape) notes_->draws.note_draw_on(*device);
  }

  void end(const at::RecordFunction& record) {
    const OpenCall call = std::exchange(call_, {});
    for (const c10::IValue& result : record.outputs()) {
      for_each_tensor(result, [&](const at::Tensor& /*tensor*/, const c10::StorageImpl* storage) {
        if (!notes_->outsiders.contains(storage)) made_.insert(storage);
      });
    }
    if (is_in_an_inner_pass() || at::sequence_number::peek() == call.next_node) return;
    notes_->operations.push_back({record.name(), call.hash});
    for (const at::Tensor& tensor : call.written) {
      if (!tensor.requires_grad()) continue;
      // Its elements could be put back, but not its place in the graph.
      fail<std::logic_error>(component,
                             "{} changes an input or another tensor from outside the function in place ({}), so the "
                             "function cannot run again; use the form that gives a new tensor",
                             record.name(), Form{tensor}.text());
    }
  }

  static inline thread_local RunWatch* innermost_ = nullptr;
  RunNotes* notes_;
  RunWatch* interrupted_;
  RunWatch* outer_;
  at::RecordFunctionGuard hears_operators_{true};
  std::optional<at::CallbackHandle> callback_;
  int backward_pass_ = torch::autograd::get_current_graph_task_id();
  OpenCall call_;
  std::unordered_set<const c10::StorageImpl*> made_;
  std::exception_ptr failure_;
};

}  // namespace torchtally::detail::recomputation
