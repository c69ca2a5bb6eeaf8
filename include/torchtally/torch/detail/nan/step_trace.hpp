#pragma once

#include <fmt/format.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/detail/figures/nonfinite_origin.hpp"
#include "torchtally/detail/profile/labels.hpp"
#include "torchtally/torch/detail/nan/origin_tracker.hpp"
#include "torchtally/torch/detail/profile/step_recorder.hpp"

namespace torchtally::detail::nan_trace {

/// Adds a model's parameters and buffers. `prefix` goes before their names.
inline void add_tensors_of(const ModelHandle& model, const std::string& prefix, std::vector<KnownTensor>& known) {
  for (auto& [name, tensor] : model.weights()().tensors) {
    if (tensor.defined()) known.push_back({nonfinite_source::weight, prefix + name, std::move(tensor)});
  }
}

/// Checks every operator that the calling thread runs, from its making until finish().
class StepTrace {
 public:
  /// Which of the two finish() reports, where both were not finite.
  enum class Priority : std::uint8_t { earlier_micro_batch, loss, loss_of_unknown_tensor };

  StepTrace(profile::ModelMap model, c10::Device device, Origins origins, UndoLog* undo = nullptr)
      : model_(std::move(model)),
        kinds_(device),
        undo_(undo),
        tracker_(std::move(origins), undo),
        recorder_(kinds_, model_, {.device = device, .inspector = &tracker_}) {}

  [[nodiscard]] OriginTracker& tracker() { return tracker_; }

  void end_micro_batch() {
    recorder_.end_micro_batch();
    tracker_.end_micro_batch();
  }

  /// Its source is unknown if all was finite. The step is left to the caller. Throws what has gone wrong meanwhile.
  NonFiniteOrigin finish(Priority priority) {
    events_ = recorder_.finish();
    const OriginTracker::Culprits& culprits = tracker_.culprits();
    const OriginPtr& of_loss = priority == Priority::loss_of_unknown_tensor ? culprits.of_a_scalar : culprits.of_a_loss;
    const OriginPtr& of_gradient = culprits.of_a_gradient;
    if (!of_loss && !of_gradient) return {};
    const bool gradient_is_first =
        of_gradient &&
        (!of_loss || (priority == Priority::earlier_micro_batch && of_gradient->micro_batch < of_loss->micro_batch));
    profile::label_modules(events_, model_.tree());
    NonFiniteOrigin origin = describe(gradient_is_first ? *of_gradient : *of_loss);
    origin.reached = gradient_is_first ? "gradient" : "loss";
    return origin;
  }

 private:
  [[nodiscard]] NonFiniteOrigin describe(const Origin& found) const {
    NonFiniteOrigin origin = locate(found);
    if (found.from) {
      const NonFiniteOrigin from = locate(*found.from);
      const std::string holder = from.tensor.empty() ? "a tensor from outside the step" : from.tensor;
      origin.add_note(
          fmt::format("Its input had {} from {}.", from.value, was_made_in_the_step(from) ? place_text(from) : holder));
    }
    if (found.source == nonfinite_source::unknown) {
      origin.add_note("The value was made where the trace cannot see, as on a thread of the program's own.");
    }
    if (const std::string* change = undo_ != nullptr ? undo_->change_of(found.storage) : nullptr) {
      if (found.source == nonfinite_source::batch) origin.tensor = "the batch";
      origin.source = nonfinite_source::state;
      origin.add_note(
          fmt::format("The step function changes that tensor {}, so it may have put the value there.", *change));
    }
    return origin;
  }

  [[nodiscard]] NonFiniteOrigin locate(const Origin& found) const {
    NonFiniteOrigin origin{.source = std::string{found.source},
                           .value = fault_names.at(found.fault),
                           .shapes = profile::shapes_text(found.shapes),
                           .tensor = found.tensor,
                           .micro_batch = found.micro_batch + 1};
    if (found.call == none) return origin;
    const profile::Call& call = events_.call(found.call);
    const std::string kernel = found.kernel == none ? "" : events_.name(found.kernel);
    origin.pass = call.stage == profile::Stage::backward ? "backward" : "forward";
    origin.module = profile::module_name(events_, model_.tree(), found.call);
    origin.line = profile::line_of(events_, found.call);
    // In a step of very many calls, an entry has only the name of the first that shares it.
    origin.operation = call.count > 1 && !kernel.empty() ? kernel : operation_of(call);
    if (kernel.empty() || call.count > 1) return origin;
    const bool names_its_node = !found.node.empty() && readable(found.node) != origin.operation;
    origin.kernel = names_its_node ? fmt::format("{} in {}", kernel, readable(found.node)) : kernel;
    if (origin.kernel == origin.operation) origin.kernel.clear();
    return origin;
  }

  /// What the program called.
  [[nodiscard]] std::string operation_of(const profile::Call& call) const {
    if (call.function != none) return readable(events_.name(events_.call(call.function).name));
    const std::string& name = events_.name(call.name);
    if (call.origin == none || profile::is_a_function(name)) return readable(name);
    return events_.name(events_.call(call.origin).name);
  }

  /// "the autograd::Function Swish" for its node.
  static std::string readable(const std::string& name) {
    return profile::is_a_function(name) ? "the autograd::Function " + profile::function_name(name) : name;
  }

  profile::ModelMap model_;
  profile::OperatorKinds kinds_;
  UndoLog* undo_;
  OriginTracker tracker_;
  profile::StepEvents events_;
  profile::StepRecorder recorder_;
};

}  // namespace torchtally::detail::nan_trace
