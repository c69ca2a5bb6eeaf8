#pragma once

// Tells a forward pass that is run a second time from the model's own work.

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/graph_task.h>

#include <cstddef>

#include "torchtally/torch/detail/private_members.hpp"

namespace torchtally::detail {

/// No tensor has this key, so to exclude it changes nothing. That marks recompute()'s second run, in a way that other
/// copies of the library see, and that goes wherever LibTorch takes the thread's state.
inline constexpr c10::DispatchKey second_run_key = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

/// The backward pass that this thread works on, or null. LibTorch tells only the address of one of its members.
inline const torch::autograd::GraphTask* current_backward_pass() {
  const auto* member = reinterpret_cast<const char*>(torch::autograd::get_current_graph_task_exec_info());
  if (member == nullptr) return nullptr;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
  constexpr std::size_t offset = offsetof(torch::autograd::GraphTask, exec_info_);
#pragma GCC diagnostic pop
  return reinterpret_cast<const torch::autograd::GraphTask*>(member - offset);
}

/// Whether the operator that this thread is calling repeats forward work. A backward pass has gradients off unless it
/// was asked to create_graph, so whoever else has switched them on there is running a forward pass again.
inline bool is_recomputing() {
  if (c10::impl::tls_is_dispatch_key_excluded(second_run_key)) return true;
  const torch::autograd::GraphTask* pass = c10::GradMode::is_enabled() ? current_backward_pass() : nullptr;
  return pass != nullptr &&
         !private_members::member<private_members::AutogradModes>(pass->thread_locals_).get_grad_mode();
}

}  // namespace torchtally::detail
