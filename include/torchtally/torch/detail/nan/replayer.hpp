#pragma once

#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/checkpoint/checkpoint_parts.hpp"
#include "torchtally/torch/detail/face/batch_source.hpp"
#include "torchtally/torch/detail/face/trainee.hpp"
#include "torchtally/torch/detail/loop/forward.hpp"
#include "torchtally/torch/detail/nan/inquiry.hpp"
#include "torchtally/torch/detail/nan/random_mark.hpp"
#include "torchtally/torch/detail/nan/step_trace.hpp"

namespace torchtally::detail::nan_trace {

/// What a Trainer lends for the length of train().
struct Training {
  Context* ctx;
  Trainee* trainee;
  BatchSource* data;
  const CheckpointParts* parts;
  c10::Device device;
};

/// Runs the micro-batches of the Trainer's current step again, and then puts back all that they changed.
class Replayer {
 public:
  Replayer(const Training& training, std::optional<ModelHandle> model)
      : training_(training), model_(model), variables_(training.parts->variables()) {}

  void begin_step(std::size_t micro_batches) {
    micro_batches_ = micro_batches;
    if (starts_.size() < micro_batches) starts_.resize(micro_batches);
  }

  /// Notes what the micro-batch starts from. Nothing else is needed for a replay.
  void mark(std::size_t position) {
    Start& start = starts_[position];
    start.random.set(training_.device);
    start.variables.clear();
    for (const auto& [name, variable] : variables_) start.variables.push_back(*variable);
  }

  /// For the step that is about to run, or to be replayed.
  [[nodiscard]] std::unique_ptr<StepTrace> make_trace(UndoLog* undo = nullptr) const {
    std::vector<KnownTensor> known = known_tensors();
    const std::vector<at::Tensor> batches = tensors_of_batches();
    for (const at::Tensor& tensor : batches) known.push_back({nonfinite_source::batch, "", tensor});
    Origins origins{std::move(known), batches.empty() ? nonfinite_source::input : nonfinite_source::state};
    return std::make_unique<StepTrace>(profile::ModelMap{model_.value_or(training_.trainee->model())}, training_.device,
                                       std::move(origins), undo);
  }

  void look_at_batch(std::size_t position, StepTrace& trace) const {
    training_.data->visit_tensors(position, [&](at::Tensor& tensor) { trace.tracker().look_at_input(tensor); });
  }

  /// A failure gives an unknown source, with a note.
  NonFiniteOrigin replay() {
    UndoLog undo;
    NonFiniteOrigin origin;
    try {
      keep_training(undo);
      origin = trace_step(undo);
    } catch (...) {
      origin.add_note(fmt::format("The replay failed: {}.", first_line_of_the_error()));
    }
    if (const std::exception_ptr failure = undo.undo()) {
      training_.ctx->warn("[NanTrace] not all that the replay changed could be put back: " + message_of(failure));
    }
    if (origin.source == nonfinite_source::unknown && origin.note.empty()) {
      origin.add_note("The replay was finite, so the step function has state or random numbers of its own.");
    }
    return origin;
  }

 private:
  struct Start {
    std::vector<at::Tensor> variables;
    RandomMark random;
  };

  /// It runs every micro-batch, as the step function may take part in collectives.
  NonFiniteOrigin trace_step(UndoLog& undo) {
    const std::vector<at::Tensor> batches = tensors_of_batches();
    const std::unique_ptr<StepTrace> trace = make_trace(&undo);
    for (std::size_t position = 0; position < micro_batches_; ++position) {
      go_back_to(starts_[position]);
      look_at_batch(position, *trace);
      const StepResult result = call_step(position, undo);
      if (loss_weight(result.counts) > 0) {
        trace->tracker().look_at_loss(result.loss);
        // There is no loss scale, as only a fault at a scale of 1 is replayed.
        torch::autograd::backward({result.loss}, {at::full_like(result.loss, 1 / static_cast<double>(micro_batches_))});
      }
      trace->end_micro_batch();
    }
    NonFiniteOrigin origin = trace->finish(StepTrace::Priority::earlier_micro_batch);
    const auto is_changed = [&](const at::Tensor& tensor) { return undo.change_of(storage_of(tensor)) != nullptr; };
    if (origin.source != nonfinite_source::state && std::ranges::any_of(batches, is_changed)) {
      origin.add_note("The step function changes its batch, so the replay began with other numbers than the step.");
    }
    return origin;
  }

  void go_back_to(const Start& start) const {
    start.random.restore();
    auto value = start.variables.begin();
    for (const auto& [name, variable] : variables_) {
      *variable = *value;
      ++value;
    }
  }

  StepResult call_step(std::size_t position, UndoLog& undo) const {
    const std::vector<at::Tensor> before = tensors_of_batch(position);
    undo.add([data = training_.data, position, before] {
      auto earlier = before.begin();
      data->visit_tensors(position, [&](at::Tensor& tensor) {
        if (earlier == before.end()) return;
        if (!tensor.is_same(*earlier)) tensor = *earlier;
        ++earlier;
      });
    });
    StepResult result = run_forward(*training_.data, position, *training_.ctx, training_.device);
    const std::vector<at::Tensor> after = tensors_of_batch(position);
    for (std::size_t index = 0; index < before.size(); ++index) {
      if (index >= after.size() || !after[index].is_same(before[index]))
        undo.note_change(before[index], "by assignment");
    }
    return result;
  }

  [[nodiscard]] std::vector<at::Tensor> tensors_of_batch(std::size_t position) const {
    std::vector<at::Tensor> tensors;
    training_.data->visit_tensors(position, [&](at::Tensor& tensor) { tensors.push_back(tensor); });
    return tensors;
  }

  /// Empty if the type of the batches does not show their tensors.
  [[nodiscard]] std::vector<at::Tensor> tensors_of_batches() const {
    std::vector<at::Tensor> all;
    for (std::size_t position = 0; position < micro_batches_; ++position) {
      for (at::Tensor& tensor : tensors_of_batch(position)) all.push_back(std::move(tensor));
    }
    return all;
  }

  [[nodiscard]] std::vector<KnownTensor> known_tensors() const {
    std::vector<KnownTensor> known;
    add_tensors_of(training_.trainee->model(), "", known);
    for (const auto& [name, model] : training_.parts->models()) {
      if (name != "model") add_tensors_of(model.model(), name + '.', known);
    }
    std::size_t index = 0;
    for (const auto& [name, variable] : variables_) {
      const bool is_trained = variable->defined() && variable->requires_grad() && variable->is_leaf();
      known.push_back({is_trained ? nonfinite_source::weight : nonfinite_source::state, name, *variable});
      for (const Start& start : starts_) {
        if (index < start.variables.size()) known.push_back({nonfinite_source::state, name, start.variables[index]});
      }
      ++index;
    }
    for (const auto& group : training_.trainee->optimizer().param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        known.push_back({nonfinite_source::weight, "a parameter of the optimizer", parameter});
      }
    }
    return known;
  }

  /// What operators change is kept as they come to it. This keeps the rest.
  void keep_training(UndoLog& undo) const {
    Context& ctx = *training_.ctx;
    undo.add([&ctx, control = ctx.control] { ctx.control = control; });
    const auto logs = std::make_shared<Logs>(ctx.logs);
    undo.add([&ctx, logs] { std::swap(ctx.logs, *logs); });
    std::swap(ctx.logs, *logs);
    undo.add([state = RandomState::now(training_.device)] { state.restore(); });
    for (const auto& [name, variable] : variables_) undo.add([place = variable, value = *variable] { *place = value; });
    for (const auto& [name, state] : training_.parts->states()) {
      if (name != "data" && name != "updates") keep_state(state, undo);
    }
    for (const auto& [name, model] : training_.parts->models()) {
      model.model().visit([&](auto& module) { keep_attributes(module, undo); });
      for (const at::Tensor& buffer : model.model().buffers()) undo.keep(buffer);
    }
    for (const KnownTensor& known : known_tensors()) undo.set_gradient_aside(known.tensor);
  }

  static void keep_state(const CheckpointParts::State& state, UndoLog& undo) {
    undo.add([&state, saved = state.save()] {
      if (state.save() != saved) state.load(saved);
    });
  }

  static void keep_attributes(const torch::nn::Module& /*module*/, UndoLog& /*undo*/) {}
  static void keep_attributes(const torch::jit::Module& script, UndoLog& undo) {
    for (const torch::jit::Module& module : script.modules()) {
      undo.add([object = module._ivalue(), slots = module._ivalue()->slots()] {
        for (std::size_t slot = 0; slot < slots.size(); ++slot) object->setSlot(slot, slots[slot]);
      });
    }
  }

  Training training_;
  std::optional<ModelHandle> model_;
  std::vector<std::pair<std::string, at::Tensor*>> variables_;  // Those of add_tensor().
  std::vector<Start> starts_;
  std::size_t micro_batches_ = 0;
};

}  // namespace torchtally::detail::nan_trace
