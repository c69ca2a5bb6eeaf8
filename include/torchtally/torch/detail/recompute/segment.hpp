#pragma once

// The function's first run builds autograd's graph as usual, but the tensors that its nodes save are then dropped. The
// second run only makes those again. So gradients take the same way, in the same order, as without recompute().

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/function.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/recompute/replay.hpp"
#include "torchtally/torch/detail/recompute/saving_hooks.hpp"

namespace torchtally::detail::recomputation {

/// One call of recompute(). The nodes of its graph own it, through their hooks.
class Segment : public std::enable_shared_from_this<Segment> {
 public:
  Segment(const std::vector<at::Tensor>& inputs, Replay::Function again) : replay_(inputs, std::move(again)) {}

  /// The saved tensors stay until its end, as the function may take derivatives itself.
  void run_first(c10::function_ref<void()> function) {
    const HookScope hooks{[this] { return std::make_unique<FirstHooks>(shared_from_this()); }};
    replay_.run_first(function);
    is_complete_ = true;
    drop_tensors();
  }

 private:
  struct Saved {
    Form form;
    Version version;
    at::Tensor tensor;
    /// Until its node is done with it.
    bool is_wanted = true;
  };

  class FirstHooks final : public Hooks {
   public:
    explicit FirstHooks(std::shared_ptr<Segment> segment) : segment_(std::move(segment)) {}
    FirstHooks(const FirstHooks&) = delete;
    FirstHooks& operator=(const FirstHooks&) = delete;
    ~FirstHooks() override {
      if (index_) segment_->release(*index_);
    }

    void call_pack_hook(const at::Tensor& tensor) override { index_ = segment_->add(tensor); }
    at::Tensor call_unpack_hook() override { return segment_->take(index_.value()); }

   private:
    std::shared_ptr<Segment> segment_;
    std::optional<std::size_t> index_;
  };

  class SecondHooks final : public Hooks {
   public:
    explicit SecondHooks(std::vector<at::Tensor>& all) : all_(&all) {}

    void call_pack_hook(const at::Tensor& tensor) override {
      tensor_ = tensor.tensor_data();
      all_->push_back(tensor_);
    }
    at::Tensor call_unpack_hook() override { return tensor_; }

   private:
    std::vector<at::Tensor>* all_;
    at::Tensor tensor_;
  };

  std::size_t add(const at::Tensor& tensor) {
    const std::scoped_lock lock{mutex_};
    saved_.push_back({Form{tensor}, Version{tensor}, tensor.tensor_data()});
    return saved_.size() - 1;
  }

  void release(std::size_t index) {
    const std::scoped_lock lock{mutex_};
    saved_[index].is_wanted = false;
    saved_[index].tensor.reset();
  }

  at::Tensor take(std::size_t index) {
    const std::scoped_lock lock{mutex_};
    if (is_complete_) {
      drop_those_of_the_last_node();
      if (!saved_[index].tensor.defined()) run_again();
      taken_.push_back(index);
    }
    // Autograd leaves this check to the hooks.
    if (saved_[index].version.has_changed()) {
      fail<std::logic_error>(component, "a tensor that the backward pass needs ({}) has been changed in place",
                             saved_[index].form.text());
    }
    return saved_[index].tensor;
  }

  /// With retain_graph, no node releases its tensors.
  void drop_those_of_the_last_node() {
    const torch::autograd::Node* node = torch::autograd::get_current_node().get();
    if (node == taker_) return;
    taker_ = node;
    for (const std::size_t index : taken_) saved_[index].tensor.reset();
    taken_.clear();
  }

  void drop_tensors() {
    const std::scoped_lock lock{mutex_};
    for (Saved& saved : saved_) saved.tensor.reset();
    taken_.clear();
  }

  void run_again() {
    const std::vector<at::Tensor> inputs = replay_.inputs();
    std::vector<at::Tensor> again;
    {
      const HookScope hooks{[&again] { return std::make_unique<SecondHooks>(again); }};
      replay_.run_again(inputs);
    }
    check_forms(again);
    for (std::size_t index = 0; index < again.size(); ++index) {
      if (saved_[index].is_wanted) saved_[index].tensor = std::move(again[index]);
    }
    if (torch::autograd::get_current_graph_task_id() == -1) return;
    // The backward pass may leave some of the nodes out.
    torch::autograd::Engine::get_default_engine().queue_callback([self = weak_from_this()] {
      if (const auto segment = self.lock()) segment->drop_tensors();
    });
  }

  void check_forms(const std::vector<at::Tensor>& again) const {
    if (again.size() != saved_.size()) {
      refuse_second_run(fmt::format("it saved {} tensors where it had saved {}", again.size(), saved_.size()));
    }
    for (std::size_t index = 0; index < again.size(); ++index) {
      const Form form{again[index]};
      if (form == saved_[index].form) continue;
      refuse_second_run(fmt::format("it made {} where it had made {}", form.text(), saved_[index].form.text()));
    }
  }

  Replay replay_;
  /// The nodes of two devices run on two threads, and the second run may free nodes of the first.
  std::recursive_mutex mutex_;
  std::vector<Saved> saved_;
  bool is_complete_ = false;
  const torch::autograd::Node* taker_ = nullptr;
  std::vector<std::size_t> taken_;
};

}  // namespace torchtally::detail::recomputation
