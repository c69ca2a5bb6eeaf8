#pragma once

#include <ATen/autocast_mode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <utility>
#include <vector>

#include "torchtally/torch/detail/flops/recomputed_work.hpp"

namespace torchtally::detail::recomputation {

/// The settings of this thread that decide what an operator computes, as they were at its making. The rest of the
/// thread's state says who is watching, and stays that of the backward pass.
class ThreadModes {
 public:
  ThreadModes() {
    types_.reserve(at::autocast::_AUTOCAST_SUPPORTED_DEVICES.size());
    for (const c10::DeviceType device : at::autocast::_AUTOCAST_SUPPORTED_DEVICES) {
      types_.emplace_back(device, at::autocast::get_autocast_dtype(device));
    }
  }

  /// Calls `run` with these settings and with gradients, as recomputed work.
  void repeat(c10::function_ref<void()> run) const {
    const c10::InferenceMode with_gradients{false};
    const c10::impl::ForceDispatchKeyGuard keys{c10::impl::tls_local_dispatch_key_set().included_,
                                                excluded_.add(second_run_key)};
    const auto restore =
        c10::make_scope_exit([outer = ThreadModes{}, had_cache = at::autocast::is_autocast_cache_enabled()] {
          if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
          at::autocast::set_autocast_cache_enabled(had_cache);
          outer.set_autocast_types();
        });
    at::autocast::increment_nesting();
    // A cast that was cached here would outlive the run, with a graph that leads nowhere.
    at::autocast::set_autocast_cache_enabled(false);
    set_autocast_types();
    run();
  }

 private:
  void set_autocast_types() const {
    for (const auto& [device, type] : types_) at::autocast::set_autocast_dtype(device, type);
  }

  c10::DispatchKeySet excluded_ = c10::impl::tls_local_dispatch_key_set().excluded_;  // Autocast is off for these.
  std::vector<std::pair<c10::DeviceType, at::ScalarType>> types_;
};

}  // namespace torchtally::detail::recomputation
