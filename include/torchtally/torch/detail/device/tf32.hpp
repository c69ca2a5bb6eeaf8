#pragma once

#include <ATen/Context.h>
#include <c10/core/Device.h>

#include <list>
#include <map>
#include <mutex>

#include "torchtally/system/detail/gpu_identity.hpp"

namespace torchtally::detail {

/// A GPU whose driver does not tell is taken to have them.
inline bool has_tf32_units(c10::Device device) {
  if (!device.is_cuda()) return false;
  if (at::Context::hasROCM()) return true;
  static std::mutex mutex;
  static std::map<c10::DeviceIndex, bool> known;
  const std::scoped_lock lock{mutex};
  const auto [entry, is_new] = known.try_emplace(device.index());
  constexpr int ampere = 8;
  if (is_new) entry->second = cuda_generation(device.index()).value_or(ampere) >= ampere;
  return entry->second;
}

/// What cuBLAS and cuDNN may do with float32.
struct Tf32Switches {
  at::Float32Precision products;
  at::Float32Precision convolutions;
  at::Float32Precision recurrences;

  static Tf32Switches all(bool on) {
    const auto precision = on ? at::Float32Precision::TF32 : at::Float32Precision::IEEE;
    return {precision, precision, precision};
  }

  static Tf32Switches current() {
    const auto of = [](at::Float32Op family) {
      return at::globalContext().float32Precision(at::Float32Backend::CUDA, family);
    };
    return {of(at::Float32Op::MATMUL), of(at::Float32Op::CONV), of(at::Float32Op::RNN)};
  }

  /// LibTorch has an older and a newer set of switches, and its getters throw where the two disagree.
  void apply() const {
    at::Context& context = at::globalContext();
    const auto on_cpu = context.float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
    context.setAllowTF32CuBLAS(products == at::Float32Precision::TF32);
    if (products == at::Float32Precision::TF32 && on_cpu == at::Float32Precision::BF16) {
      context.setFloat32MatmulPrecision("medium");  // The older set's name for this pair.
    }
    context.setAllowTF32CuDNN(convolutions == at::Float32Precision::TF32);
    context.setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL, products);
    context.setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV, convolutions);
    context.setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::RNN, recurrences);
  }
};

/// Sets the switches while it lives. They are the whole process's, and runs may overlap in any order. So the newest
/// scope decides, and the last to end puts back what the first found.
class Tf32Scope {
 public:
  explicit Tf32Scope(bool on) {
    Stack& stack = shared_stack();
    const std::scoped_lock lock{stack.mutex};
    if (stack.settings.empty()) stack.settings.push_back(Tf32Switches::current());
    own_ = stack.settings.insert(stack.settings.end(), Tf32Switches::all(on));
    own_->apply();
  }
  Tf32Scope(const Tf32Scope&) = delete;
  Tf32Scope& operator=(const Tf32Scope&) = delete;

  ~Tf32Scope() {
    Stack& stack = shared_stack();
    const std::scoped_lock lock{stack.mutex};
    stack.settings.erase(own_);
    stack.settings.back().apply();
    if (stack.settings.size() == 1) stack.settings.clear();
  }

 private:
  struct Stack {
    std::mutex mutex;
    std::list<Tf32Switches> settings;  // The program's own first.
  };

  static Stack& shared_stack() {
    static auto* const stack = new Stack;  // Never destroyed, as a Run may be a static object.
    return *stack;
  }

  std::list<Tf32Switches>::iterator own_;
};

}  // namespace torchtally::detail
