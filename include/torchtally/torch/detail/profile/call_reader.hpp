#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <cstdint>

#include "torchtally/detail/profile/event_log.hpp"
#include "torchtally/torch/detail/face/python_module.hpp"
#include "torchtally/torch/detail/profile/saved_tensors.hpp"
#include "torchtally/torch/detail/profile/weight_tracker.hpp"

namespace torchtally::detail::profile {

/// Reads from autograd and from the tensors of each Call what label_modules() needs.
class CallReader {
 public:
  explicit CallReader(ModelMap& model) : model_(&model), weights_(model) {}

  /// Comes first, as it may add to the weights that are known. It does nothing unless an Exported makes the call.
  void read_place(Call& call, EventLog& log) {
    const PythonPlace& place = PythonPlace::of_this_thread();
    if (place.model == nullptr) return;
    model_->adopt(*place.model);
    call.module = model_->index_of(place.module);
    call.is_exact = call.module != none;
    if (place.line != nullptr) call.line = log.add_line(*place.line);
  }

  /// Before the call is logged. It comes with the stage that the loop has booked.
  void read_start(Call& call, const OperatorKind& kind, Values inputs, bool is_in_a_script_graph) {
    if (kind.role == OperatorKind::Role::backward || kind.role == OperatorKind::Role::node) {
      call.stage = Stage::backward;
    } else if (is_in_a_script_graph) {
      call.stage = Stage::backward;
      weights_.read_inputs(call, kind, inputs);
      if (call.weight == none) call.origin = saved_.origin_of(kind, inputs);
    } else {
      if (kind.text.starts_with("c10d::")) call.stage = Stage::communication;
      call.node_thread = at::RecordFunction::currentThreadId();
      call.first_node = call.end_node = at::sequence_number::peek();
      call.records_gradients = c10::GradMode::is_enabled();
      if (call.stage == Stage::forward) weights_.read_inputs(call, kind, inputs);
    }
  }

  /// Once it has its entry.
  void read_inputs(const Call& call, int entry, const OperatorKind& kind, Values inputs) {
    if (model_->is_a_script() && call.stage == Stage::forward) saved_.note_inputs(entry, kind, inputs);
  }

  /// When the node of a backward call begins.
  void read_node(Call& call, const at::RecordFunction& record) {
    const auto node = torch::autograd::get_current_node();
    if (const auto* store = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get())) {
      call.weight = model_->weight_of(store->variable);
      weights_.note_trained(store->variable);
    } else if (record.seqNr() >= 0) {
      call.node_thread = record.forwardThreadId();
      call.first_node = static_cast<std::uint64_t>(record.seqNr());
      call.end_node = call.first_node + 1;
    }
  }

  void read_end(Call& call, int entry, const OperatorKind& kind, Values results) {
    if (call.stage != Stage::backward) call.end_node = at::sequence_number::peek();
    if (call.stage != Stage::forward) return;
    weights_.read_results(call, results);
    if (model_->is_a_script()) saved_.note_results(entry, kind, results);
  }

 private:
  ModelMap* model_;
  WeightTracker weights_;
  SavedTensors saved_;
};

}  // namespace torchtally::detail::profile
