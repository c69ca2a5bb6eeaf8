#pragma once

#include <ATen/Parallel.h>
#include <ATen/record_function.h>
#include <torch/optim/optimizer.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <optional>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "torchtally/detail/profile/memory_log.hpp"
#include "torchtally/torch/detail/face/model.hpp"
#include "torchtally/torch/detail/profile/block_finder.hpp"
#include "torchtally/torch/detail/profile/step_recorder.hpp"
#include "torchtally/torch/detail/update/optimizer_fields.hpp"

namespace torchtally::detail::profile {

/// Records the memory of one step, as the inspector of its StepRecorder. Make it on the training thread.
class MemoryRecorder final : public OperatorInspector {
 public:
  /// It borrows them for the step.
  struct Options {
    c10::Device device = at::kCPU;
    std::optional<ModelHandle> model{};
    const torch::optim::Optimizer* optimizer = nullptr;
    /// What an accelerator's allocator has handed out, which also tells of tensors that the step never touches.
    std::int64_t allocated_bytes = 0;
  };

  explicit MemoryRecorder(const Options& options) : options_(options) {
    log_.threads = at::get_num_threads();
    finder_.emplace(log_, options.device);
    if (options.model) {
      for (const at::Tensor& parameter : options.model->parameters()) note_weight(parameter);
      for (const at::Tensor& buffer : options.model->buffers()) note(buffer, Holder::buffers);
    }
    if (options.optimizer == nullptr) return;
    for (const auto& group : options.optimizer->param_groups()) {
      for (const at::Tensor& parameter : group.params()) note_weight(parameter);
    }
    note_state();
  }

  void end_micro_batch(std::optional<std::int64_t> samples) {
    const std::scoped_lock lock{mutex_};
    if (catch_up(origin_in(this_thread(), none))) log_.samples.push_back(samples);
  }

  /// Call it after StepRecorder::finish(). Absent for a step of too many operators.
  std::optional<MemoryLog> finish() {
    if (!catch_up(origin_in(this_thread(), none))) return std::nullopt;
    if (options_.optimizer != nullptr) note_state();
    finder_->look_for_releases();
    finder_.reset();
    std::int64_t unseen = options_.allocated_bytes;
    for (const Block& block : log_.blocks) unseen -= block.is_older ? block.bytes : 0;
    if (unseen > 0) log_.blocks.push_back({.bytes = unseen, .holder = Holder::earlier, .is_older = true});
    return std::move(log_);
  }

  void before(const Observed& observed, Values inputs) override {
    const std::scoped_lock lock{mutex_};
    Thread& thread = this_thread();
    const OperatorKind& kind = *observed.kind;
    const bool is_inner = !thread.frames.empty();
    if (is_inner && kind.role != Role::worker && kind.role != Role::node) return;
    Block unknown = origin_in(thread, observed.call);
    if (!catch_up(unknown)) return;
    // What a kernel passes on without having got it, it has made itself.
    if (!is_inner) unknown = {.holder = Holder::earlier, .is_older = true, .call = observed.call};
    unknown.micro_batch = size_of(log_.samples);
    const bool is_logged = has_a_frame(kind, is_inner) || kind.role == Role::node;
    const std::size_t first_input = thread.inputs.size();
    for_each_tensor(inputs, [&](const at::Tensor& tensor) {
      const int block = finder_->block_of(tensor, unknown);
      if (is_logged && block != none) thread.inputs.push_back(finder_->operand(tensor, block));
    });
    if (!is_logged) return;
    const Frame frame{&kind, observed.call, first_input, size_of(log_.blocks), std::uncaught_exceptions()};
    if (kind.role == Role::node) {
      log_operation(thread, frame, {});
    } else {
      thread.frames.push_back(frame);
    }
  }

  void after(const Observed& observed, Values results) override {
    const std::scoped_lock lock{mutex_};
    Thread& thread = this_thread();
    const OperatorKind& kind = *observed.kind;
    const bool ends_a_frame = !thread.frames.empty() && thread.frames.back().kind == &kind;
    if (!ends_a_frame && kind.role != Role::node && !leaves_empty(kind)) return;
    const Block made = origin_in(thread, observed.call);
    if (!catch_up(made)) return;
    if (kind.role == Role::node) {
      note_stored_gradient(made);
      return;
    }
    if (!ends_a_frame) {
      for_each_tensor(results, [&](const at::Tensor& tensor) { note_scratch(tensor, made); });
      return;
    }
    const Frame frame = thread.frames.back();
    const bool is_noted = log_.refusal && log_.refusal->block >= frame.first_block;
    if (std::uncaught_exceptions() > frame.exceptions && !is_noted) finder_->refuse(made, 0);
    log_operation(thread, frame, results);
    thread.frames.pop_back();
  }

 private:
  using Role = OperatorKind::Role;

  /// An operator that is running.
  struct Frame {
    const OperatorKind* kind;
    int call;
    std::size_t first_input;
    int first_block;
    int exceptions;
  };
  struct Thread {
    std::vector<Frame> frames;
    std::vector<Operand> inputs;  // Of those frames.
  };

  static bool leaves_empty(const OperatorKind& kind) {
    return kind.role == Role::view &&
           (kind.text.starts_with("aten::empty") || kind.text.starts_with("aten::new_empty"));
  }
  static bool has_a_frame(const OperatorKind& kind, bool is_inner) {
    return kind.role == Role::worker || (!is_inner && leaves_empty(kind));
  }

  Thread& this_thread() { return threads_[at::RecordFunction::currentThreadId()]; }

  /// What is known of a block that the thread makes now.
  [[nodiscard]] Block origin_in(const Thread& thread, int call) const {
    return {.name = thread.frames.empty() ? none : thread.frames.front().kind->name,
            .call = call,
            .micro_batch = size_of(log_.samples)};
  }

  /// False once it has given the step up.
  bool catch_up(const Block& made) {
    if (!finder_) return false;
    if (finder_->catch_up(made) && !log_.is_too_long()) return true;
    finder_.reset();
    log_ = {};
    return false;
  }

  void log_operation(Thread& thread, const Frame& frame, Values results) {
    const OperatorKind& kind = *frame.kind;
    const Block made = origin_in(thread, frame.call);
    Operation operation{.name = kind.name,
                        .call = frame.call,
                        .micro_batch = made.micro_batch,
                        .is_node = kind.role == Role::node,
                        .is_pointwise = kind.is_pointwise,
                        .reads_values = kind.reads_values,
                        .first_input = size_of(log_.operands),
                        .first_block = frame.first_block};
    const auto inputs = thread.inputs.begin() + static_cast<std::ptrdiff_t>(frame.first_input);
    log_.operands.insert(log_.operands.end(), inputs, thread.inputs.end());
    thread.inputs.erase(inputs, thread.inputs.end());
    operation.first_result = size_of(log_.operands);
    for_each_tensor(results, [&](const at::Tensor& tensor) {
      const int block = finder_->block_of(tensor, made);
      if (block != none) log_.operands.push_back(finder_->operand(tensor, block));
    });
    operation.end_result = size_of(log_.operands);
    operation.end_block = size_of(log_.blocks);
    log_.operations.push_back(operation);
  }

  int note(const at::Tensor& tensor, Holder holder) {
    const int block = finder_->block_of(tensor, {.holder = holder, .is_older = true});
    if (block != none && log_.block(block).holder != Holder::weights) row(log_.blocks, block).holder = holder;
    return block;
  }

  void note_weight(const at::Tensor& parameter) {
    if (storage_of(parameter) == nullptr || !weights_.insert(parameter.unsafeGetTensorImpl()).second) return;
    const int block = note(parameter, Holder::weights);
    if (parameter.is_leaf()) note(parameter.grad(), Holder::gradients);
    log_.weights.push_back({.block = block,
                            .shape = finder_->shape_of(parameter),
                            .bytes = std::min(log_.block(block).bytes, static_cast<std::int64_t>(bytes_of(parameter))),
                            .is_trained = parameter.requires_grad()});
  }

  void note_scratch(const at::Tensor& tensor, const Block& made) {
    const int block = finder_->block_of(tensor, made);
    if (block != none) row(log_.blocks, block).shape = finder_->shape_of(tensor);
  }

  void note_state() {
    const auto note_field = [this]<class Field>(const char* /*name*/, const Field& field) {
      if constexpr (std::is_same_v<Field, at::Tensor>) note(field, Holder::optimizer_state);
    };
    log_.knows_the_state = stock_name(*options_.optimizer).has_value();
    for (const auto& [parameter, state] : options_.optimizer->state()) visit_fields(*state, note_field);
  }

  /// At the end of the step is too late, as a loop may have dropped its gradients by then.
  void note_stored_gradient(const Block& made) {
    const auto node = torch::autograd::get_current_node();
    const auto* store = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
    if (store == nullptr) return;
    const int block = finder_->block_of(store->variable.grad(), made);
    if (block != none) row(log_.blocks, block).holder = Holder::gradients;
  }

  Options options_;
  std::mutex mutex_;  // Other threads may run operators while the training thread ends a micro-batch.
  MemoryLog log_;
  std::optional<BlockFinder> finder_;  // Absent once the step is given up.
  std::map<std::uint64_t, Thread> threads_;
  std::unordered_set<const c10::TensorImpl*> weights_;
};

}  // namespace torchtally::detail::profile
