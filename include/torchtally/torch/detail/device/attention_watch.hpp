#pragma once

// cuDNN's attention builds a plan for each new shape. This notes such calls in the thread's ThreadNotes.

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/hash.h>
#include <torch/library.h>

#include <cstddef>
#include <cstdint>
#include <unordered_set>

#include "torchtally/detail/face/thread_notes.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/libraries.hpp"

namespace torchtally::detail::attention_watch {

/// LibTorch has this key on for every thread, and has chosen the kernel by then.
inline constexpr c10::DispatchKey key = c10::DispatchKey::BackendSelect;

inline std::size_t hash_of_shapes(c10::ArrayRef<c10::IValue> arguments) {
  std::size_t hash = 0;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) continue;
    const at::Tensor& tensor = argument.toTensor();
    if (!tensor.defined() || tensor.is_nested()) continue;
    for (const std::int64_t size : tensor.sizes()) hash = c10::hash_combine(hash, static_cast<std::size_t>(size));
  }
  return hash;
}

inline void run(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  thread_local std::unordered_set<std::size_t> seen;  // LibTorch keeps the plans by thread too.
  const bool is_new = seen.insert(hash_of_shapes(torch::jit::last(*stack, op.schema().arguments().size()))).second;
  const double start = steady_seconds();
  op.redispatchBoxed(keys & c10::DispatchKeySet{c10::DispatchKeySet::FULL_AFTER, key}, stack);
  if (!is_new) return;
  NewAttentionShapes& noted = ThreadNotes::of_this_thread().attention;
  ++noted.count;
  noted.seconds += steady_seconds() - start;
}

/// Null where the operator is missing, or another copy of this code watches it.
inline const torch::Library* register_kernel() {
  constexpr const char* name = "aten::_scaled_dot_product_cudnn_attention";
  const auto op = c10::Dispatcher::singleton().findOp({name, ""});
  if (!op || op->hasKernelForDispatchKey(key)) return nullptr;
  platform::keep_loaded(name);
  auto* library = new torch::Library{torch::Library::IMPL, "aten", key, __FILE__, __LINE__};
  library->impl(name, torch::CppFunction::makeFromBoxedFunction<run>());
  return library;
}

/// For the rest of the process, as removing a kernel would race with other threads.
inline void start() { [[maybe_unused]] static const torch::Library* const library = register_kernel(); }

}  // namespace torchtally::detail::attention_watch
