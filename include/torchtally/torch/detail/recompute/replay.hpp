#pragma once

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <algorithm>
#include <cstddef>
#include <exception>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/recompute/run_watch.hpp"
#include "torchtally/torch/detail/recompute/thread_modes.hpp"

namespace torchtally::detail::recomputation {

[[noreturn]] inline void refuse_second_run(std::string_view difference) {
  fail<std::logic_error>(component,
                         "the function must do the same when the backward pass runs it again, but {}. Capture a loop's "
                         "index and other locals by value, and leave the model's mode as it is until then",
                         difference);
}

/// Runs a function once, and later again from the same inputs, buffers, random states and modes.
class Replay {
 public:
  using Function = std::function<void(const std::vector<at::Tensor>&)>;

  /// The inputs are saved as autograd would, so an outer recompute() need not keep them.
  Replay(const std::vector<at::Tensor>& inputs, Function again) : again_(std::move(again)) {
    inputs_.reserve(inputs.size());
    for (const at::Tensor& tensor : inputs) {
      const auto first = std::ranges::find_if(inputs, [&](const at::Tensor& other) { return other.is_same(tensor); });
      Input& input = inputs_.emplace_back(Input{.first_place = static_cast<std::size_t>(first - inputs.begin())});
      if (!tensor.defined() || tensor.is_inference()) {
        input.unsaved = tensor;
        continue;
      }
      input.saved = {tensor.tensor_data(), /*is_output=*/false};
      input.version.emplace(tensor);
      input.requires_grad = tensor.requires_grad();
      first_.draws.keep_default_of(tensor.device());
    }
  }

  void run_first(c10::function_ref<void()> function) {
    watch(function, first_, nullptr);
    refuse_changed_inputs("by the function; use the form that gives a new tensor");
    const at::DisableRecordFunctionGuard unwatched;
    first_.changes.forget_freed_tensors();
    first_.draws.finish();
  }

  /// Throws if a tensor that the first run has read is no longer the same.
  [[nodiscard]] std::vector<at::Tensor> inputs() const {
    refuse_changed_inputs("before the backward pass; change a clone of it instead");
    for (const auto& [storage, outsider] : first_.outsiders) {
      if (outsider.is_written || !outsider.version.has_changed()) continue;
      fail<std::logic_error>(component,
                             "a tensor that the function reads ({}) was changed in place before the backward pass; "
                             "change it afterwards, or give the function a clone",
                             outsider.form.text());
    }
    std::vector<at::Tensor> tensors;
    tensors.reserve(inputs_.size());
    for (const Input& input : inputs_) {
      tensors.push_back(input.first_place < tensors.size() ? tensors[input.first_place] : input.tensor());
    }
    return tensors;
  }

  /// Leaves buffers and generators as it found them, even where it throws.
  void run_again(const std::vector<at::Tensor>& inputs) const {
    modes_.repeat([&] {
      RunNotes second;
      rewind(first_, &second);
      std::exception_ptr failure;
      try {
        watch([&] { again_(inputs); }, second, &first_);
        compare(second, inputs);
      } catch (...) {
        failure = std::current_exception();
      }
      rewind(second, nullptr);
      for (auto& [storage, outsider] : second.outsiders) {
        if (outsider.is_written) outsider.version.put_back();
      }
      if (failure) std::rethrow_exception(failure);
    });
  }

 private:
  struct Input {
    /// A tensor that was given twice is one tensor in the second run too.
    std::size_t first_place = 0;
    torch::autograd::SavedVariable saved{};
    std::optional<Version> version{};
    bool requires_grad = false;
    at::Tensor unsaved{};

    [[nodiscard]] at::Tensor tensor() const {
      if (!version) return unsaved;
      const at::Tensor detached = saved.unpack().tensor_data();
      detached.set_requires_grad(requires_grad);
      return detached;
    }
  };

  /// `first` is null in the first run.
  static void watch(c10::function_ref<void()> function, RunNotes& notes, const RunNotes* first) {
    // TorchScript would rewrite a graph between its first calls.
    const torch::jit::GraphOptimizerEnabledGuard as_written{false};
    const DrawTape tape{notes.cpu_draws, first != nullptr ? &first->cpu_draws : nullptr};
    const RunWatch watching{notes, first != nullptr ? RunWatch::Run::second : RunWatch::Run::first};
    function();
    watching.throw_any_failure();
  }

  static void rewind(const RunNotes& run, RunNotes* present) {
    const at::DisableRecordFunctionGuard unwatched;
    run.changes.rewind(present != nullptr ? &present->changes : nullptr);
    run.draws.rewind(present != nullptr ? &present->draws : nullptr);
  }

  void refuse_changed_inputs(std::string_view how) const {
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
      const std::optional<Version>& version = inputs_[index].version;
      if (!version || !version->has_changed()) continue;
      fail<std::logic_error>(component, "input {} of {} is needed for the second run, but was changed in place {}",
                             index + 1, inputs_.size(), how);
    }
  }

  void compare(const RunNotes& second, const std::vector<at::Tensor>& inputs) const {
    if (const auto difference = difference_of(first_.operations, second.operations)) refuse_second_run(*difference);
    for (const auto& [storage, outsider] : second.outsiders) {
      const auto is_it = [wanted = storage](const at::Tensor& input) {
        return input.defined() && input.has_storage() && input.storage().unsafeGetStorageImpl() == wanted;
      };
      if (!outsider.requires_grad || first_.outsiders.contains(storage) || std::ranges::any_of(inputs, is_it)) continue;
      // A weight may have moved to other memory, as a recurrent layer's do in flatten_parameters().
      const auto was_it = [&wanted = outsider.tensor](const auto& entry) { return entry.second.tensor == wanted; };
      if (std::ranges::any_of(first_.outsiders, was_it)) continue;
      refuse_second_run(fmt::format("it used a weight or an activation ({}) that it had not", outsider.form.text()));
    }
    const at::DisableRecordFunctionGuard unwatched;
    if (second.cpu_draws.size() != first_.cpu_draws.size()) refuse_second_run("it drew other random numbers");
    if (!first_.draws.were_repeated()) {
      refuse_second_run("it drew other random numbers, or another thread has drawn from the device's generator");
    }
  }

  Function again_;
  std::vector<Input> inputs_;
  ThreadModes modes_;
  RunNotes first_;
};

}  // namespace torchtally::detail::recomputation
