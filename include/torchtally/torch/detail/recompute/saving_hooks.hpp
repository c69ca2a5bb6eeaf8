#pragma once

// Autograd asks its engine for hooks whenever it saves a tensor, and only Python's engine has any. So a thread that
// wants hooks is shown a second engine, which has nothing else of its own. All other threads see the usual one.

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/saved_variable_hooks.h>

#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "torchtally/torch/detail/election.hpp"

namespace torchtally::detail::recomputation {

using Hooks = torch::autograd::SavedVariableHooks;
using HookMaker = std::function<std::unique_ptr<Hooks>()>;

template <class Execute = decltype(&torch::autograd::Engine::execute)>
class HookingEngine;

/// The parameters of execute() are deduced, because they differ between versions of LibTorch.
template <class... Parameters>
class HookingEngine<torch::autograd::variable_list (torch::autograd::Engine::*)(Parameters...)> final
    : public torch::autograd::Engine {
 public:
  /// Sets this thread's maker, which may be null, and gives the one that it had.
  static const HookMaker* exchange(const HookMaker* maker) {
    instance();
    return std::exchange(maker_, maker);
  }

  std::unique_ptr<Hooks> get_default_saved_variable_hooks() override { return (*maker_)(); }

  std::unique_ptr<torch::autograd::AnomalyMetadata> make_anomaly_metadata() override {
    return usual_.load()->make_anomaly_metadata();
  }

  /// A backward pass gets no hooks, as which of its nodes run on this thread depends on their devices.
  torch::autograd::variable_list execute(Parameters... arguments) override {
    const auto restore = c10::make_scope_exit([maker = std::exchange(maker_, nullptr)] { maker_ = maker; });
    return usual_.load()->execute(arguments...);
  }

 private:
  HookingEngine() {
    usual_ = &get_default_engine();
    torch::autograd::set_default_engine_stub(
        []() -> Engine& { return maker_ != nullptr ? instance() : *usual_.load(); });
  }

  static Engine& instance() {
    static auto* const engine = new HookingEngine;  // Never destroyed, as other threads may still save tensors.
    return *engine;
  }

  static inline std::atomic<Engine*> usual_ = nullptr;
  static inline thread_local const HookMaker* maker_ = nullptr;
};

/// The way into the one copy of HookingEngine that serves the process.
struct Hooking {
  static constexpr const char* published_as = "torchtally::saving_hooks_1";
  const HookMaker* (*exchange)(const HookMaker* maker);
};

inline constexpr Hooking own_hooking{.exchange = HookingEngine<>::exchange};

/// While it lives, each tensor that autograd saves on this thread goes to hooks from `maker`.
class HookScope {
 public:
  explicit HookScope(HookMaker maker) : maker_(std::move(maker)), outer_(hooking().exchange(&maker_)) {}
  HookScope(const HookScope&) = delete;
  HookScope& operator=(const HookScope&) = delete;
  ~HookScope() { hooking().exchange(outer_); }

 private:
  static const Hooking& hooking() {
    static const Hooking& elected = elect(&own_hooking);
    return elected;
  }

  HookMaker maker_;
  const HookMaker* outer_;
};

}  // namespace torchtally::detail::recomputation
