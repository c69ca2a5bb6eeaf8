#pragma once

// A data loader's threads, or another run's, share the CPU's default generator. So to rewind that generator would not
// repeat a function's numbers. Instead, each of the function's draws is given a generator that no other thread has.

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/election.hpp"
#include "torchtally/torch/detail/recompute/random_draws.hpp"

namespace torchtally::detail::recomputation {

/// Only LibTorch's operators that take a generator have a kernel for it.
inline constexpr c10::DispatchKey drawing_key = c10::DispatchKey::TESTING_ONLY_GenericMode;

/// The device of the first tensor. An operator that takes none draws through one that does.
inline std::optional<c10::Device> device_among(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& value : arguments) {
    if (value.isTensor() && value.toTensor().defined()) return value.toTensor().device();
  }
  return std::nullopt;
}

/// While it lives, it serves this thread's draws from the CPU's default generator.
class DrawTape {
 public:
  /// The state that each draw of a run began with.
  using States = std::vector<at::Tensor>;

  /// It adds to `taken`. The states come from `earlier` if that is given, or else from where they would have.
  DrawTape(States& taken, const States* earlier)
      : taken_(&taken), earlier_(earlier), outer_(service().exchange(this)) {}
  DrawTape(const DrawTape&) = delete;
  DrawTape& operator=(const DrawTape&) = delete;
  ~DrawTape() { service().exchange(outer_); }

 private:
  /// The way into the one copy of the kernels that serves the process.
  struct Service {
    static constexpr const char* published_as = "torchtally::draw_tape_1";
    DrawTape* (*exchange)(DrawTape* tape);
  };

  static const Service& service() {
    static constexpr Service own{.exchange = [](DrawTape* tape) {
      [[maybe_unused]] static const auto* const kernels = register_kernels();
      return std::exchange(innermost_, tape);
    }};
    static const Service& elected = elect(&own);
    return elected;
  }

  /// They are never removed, as that would race with other threads.
  static const std::vector<torch::Library>* register_kernels() {
    auto* libraries = new std::vector<torch::Library>;
    libraries->emplace_back(torch::Library::IMPL, "_", drawing_key, __FILE__, __LINE__)
        .fallback(torch::CppFunction::makeFallthrough());
    torch::Library& aten = libraries->emplace_back(torch::Library::IMPL, "aten", drawing_key, __FILE__, __LINE__);
    for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
      const auto op = name.getNamespace() == "aten" ? c10::Dispatcher::singleton().findSchema(name) : std::nullopt;
      if (!op || !op->schema().argumentIndexWithName("generator")) continue;
      aten.impl(c10::toString(name).c_str(), torch::CppFunction::makeFromBoxedFunction<draw>());
    }
    return libraries;
  }

  static void draw(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
    const std::size_t count = op.schema().arguments().size();
    const auto place = static_cast<std::size_t>(op.schema().argumentIndexWithName("generator").value());
    c10::IValue& argument = torch::jit::peek(*stack, place, count);
    const std::optional<c10::Device> device = device_among(torch::jit::last(*stack, count));
    std::optional<at::Generator> own;
    if (innermost_ != nullptr && argument.isNone() && device && device->is_cpu()) {
      own = at::detail::createCPUGenerator();
      own->set_state(innermost_->next_state());
      argument = *own;
    }
    op.redispatchBoxed(keys & c10::DispatchKeySet{c10::DispatchKeySet::FULL_AFTER, drawing_key}, stack);
    if (own && !innermost_->is_repeating()) set_state_of(at::detail::getDefaultCPUGenerator(), own->get_state());
  }

  /// A second run that draws more often than the first is refused afterwards.
  at::Tensor next_state() {
    if (earlier_ != nullptr && taken_->size() < earlier_->size())
      return taken_->emplace_back((*earlier_)[taken_->size()]);
    if (earlier_ == nullptr && outer_ != nullptr) return taken_->emplace_back(outer_->next_state());
    return taken_->emplace_back(state_of(at::detail::getDefaultCPUGenerator()));
  }

  [[nodiscard]] bool is_repeating() const {
    return earlier_ != nullptr || (outer_ != nullptr && outer_->is_repeating());
  }

  static inline thread_local DrawTape* innermost_ = nullptr;
  States* taken_;
  const States* earlier_;
  DrawTape* outer_;
  c10::impl::IncludeDispatchKeyGuard reaches_the_kernels_{drawing_key};
};

}  // namespace torchtally::detail::recomputation
