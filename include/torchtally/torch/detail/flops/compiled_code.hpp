#pragma once

// Notices compiled models, which call their products without the dispatcher.

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "torchtally/detail/support/os/thread_activity.hpp"
#include "torchtally/torch/detail/flops/flop_sinks.hpp"

namespace torchtally::detail::compiled_code {

/// The code of the AOTInductor packages that are loaded. Each is a shared library.
inline std::vector<platform::CodeRange> packages() {
  struct Known {
    std::mutex mutex;
    std::uint64_t changes = 0;
    std::vector<platform::CodeRange> code;
  };
  static auto* const known = new Known;  // Never destroyed, as other threads may still run operators.
  const std::uint64_t changes = platform::library_changes();
  const std::scoped_lock lock{known->mutex};
  if (changes != known->changes) known->code = platform::code_of_libraries_with("AOTInductorModelContainerRun");
  known->changes = changes;
  return known->code;
}

/// A package's products do call a few light operators, and the package is then on the stack. Looking there is slow, so
/// add this callback only while a package is loaded.
inline at::RecordFunctionCallback package_callback() {
  const auto look = [](const at::RecordFunction& /*record*/) -> std::unique_ptr<at::ObserverContext> {
    if (!platform::is_called_from(packages())) return nullptr;
    FlopSinks::instance().for_each_served(at::kCPU, [](FlopSink& sink) {
      sink.add_bypass("the step runs an AOTInductor package, whose products cannot be seen; report Counts::flops");
    });
    return nullptr;
  };
  return at::RecordFunctionCallback{look}.scopes({at::RecordScope::FUNCTION});
}

/// The kernel of aten::to_mkldnn for the counting key. A script that was optimized for inference converts its input so,
/// and then calls oneDNN directly.
inline void to_mkldnn(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (!torch::jit::currentCallstack().empty()) {
    FlopSinks::instance().for_each_served(at::kCPU, [](FlopSink& sink) {
      sink.add_bypass(
          "the step runs TorchScript on MKLDNN tensors, whose products cannot be seen; report Counts::flops, or "
          "freeze the module without optimize_for_inference");
    });
  }
  op.redispatchBoxed(keys & c10::DispatchKeySet{c10::DispatchKeySet::FULL_AFTER, counting_key}, stack);
}

}  // namespace torchtally::detail::compiled_code
