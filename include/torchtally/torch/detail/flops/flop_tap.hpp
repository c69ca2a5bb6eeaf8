#pragma once

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/device.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/torch/detail/device/tf32.hpp"
#include "torchtally/torch/detail/flops/compiled_code.hpp"
#include "torchtally/torch/detail/flops/flop_sinks.hpp"
#include "torchtally/torch/detail/flops/formulas.hpp"
#include "torchtally/torch/detail/flops/lookout.hpp"
#include "torchtally/torch/detail/sparse.hpp"

// Counting works through a dispatch key that only the heavy operators have a kernel for. It is switched on for the
// training thread alone, and LibTorch hands that setting on to its backward threads. All other operators pass it at no
// cost, so every step is counted in full, and no count is sampled or reused.
namespace torchtally::detail {

using FlopCount = std::function<double(OperatorArguments)>;

/// The kernels, registered once a process and never removed: removing one would race with other threads. Reach them
/// through flop_counting(), which knows whose copy of this class serves the process.
class FlopTap {
 public:
  static FlopTap& instance() {
    static auto* const tap = new FlopTap;  // Never destroyed, as the dispatcher may go first.
    return *tap;
  }

  void set_count(const std::string& name, FlopCount count) {
    const std::scoped_lock lock{mutex_};
    users_counts_[name] = std::make_shared<const FlopCount>(std::move(count));
    any_users_count_ = true;
    stale_ = true;
  }

  /// Null unless set_count() was given one.
  std::shared_ptr<const FlopCount> users_count(const std::string& name) {
    if (!any_users_count_) return nullptr;
    const std::scoped_lock lock{mutex_};
    const auto found = users_counts_.find(name);
    return found != users_counts_.end() ? found->second : nullptr;
  }

  /// Taps the operators that were defined since the last call.
  void tap_new_operators();

 private:
  class Kernel;

  /// It is called with the dispatcher locked, so it can only take note.
  struct Listener final : c10::OpRegistrationListener {
    explicit Listener(std::atomic<bool>& flag) : stale(&flag) {}
    void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override { *stale = true; }
    void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override {}
    std::atomic<bool>* stale;
  };

  FlopTap() {
    if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(counting_key)) {
      fail<std::runtime_error>("Mfu", "another library uses the dispatch key {}", c10::toString(counting_key));
    }
    libraries_.emplace_back(torch::Library::IMPL, "_", counting_key, __FILE__, __LINE__)
        .fallback(torch::CppFunction::makeFallthrough());
    libraries_.emplace_back(torch::Library::IMPL, "aten", counting_key, __FILE__, __LINE__)
        .impl("to_mkldnn", torch::CppFunction::makeFromBoxedFunction<compiled_code::to_mkldnn>());
    tapped_.emplace("aten::to_mkldnn", "");
    listening_.emplace(c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Listener>(stale_)));
  }

  void tap(const c10::OperatorName& name);

  std::mutex mutex_;
  std::vector<torch::Library> libraries_;
  std::set<std::pair<std::string, std::string>> tapped_;
  std::map<std::string, std::shared_ptr<const FlopCount>> users_counts_;
  static inline std::atomic<bool> any_users_count_ = false;
  std::atomic<bool> stale_ = true;  // There may be operators to tap.
  std::optional<c10::RegistrationHandleRAII> listening_;
};

inline Precision precision_of(at::ScalarType type, c10::Device device, at::Float32Op family) {
  type = c10::toRealValueType(type);
  if (type == at::kDouble) return Precision::fp64;
  if (type == at::kBFloat16) return Precision::bf16;
  if (type == at::kHalf) return Precision::fp16;
  if (c10::elementSize(type) == 1) return c10::isFloatingType(type) ? Precision::fp8 : Precision::int8;
  if (!device.is_cuda()) return Precision::fp32;
  const bool tf32 =
      family == at::Float32Op::MATMUL
          ? at::globalContext().float32Precision(at::Float32Backend::CUDA, family) == at::Float32Precision::TF32
          : at::globalContext().allowTF32CuDNN(family);
  return tf32 && has_tf32_units(device) ? Precision::tf32 : Precision::fp32;
}

class FlopTap::Kernel final : public c10::OperatorKernel {
 public:
  /// Without a formula, the operator is taken for heavy.
  Kernel(std::string name, const flops::Formula* formula) : name_(std::move(name)), formula_(formula) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    observe(torch::jit::last(*stack, op.schema().arguments().size()), [&] {
      op.redispatchBoxed(keys & keys_below, stack);
      return flops::first_tensor(torch::jit::last(*stack, op.schema().returns().size()));
    });
  }

  /// The commonest products, mm and addmm, skip the dispatcher's boxing, which costs more than counting does.
  static at::Tensor mm(c10::DispatchKeySet keys, const at::Tensor& left, const at::Tensor& right) {
    FlopSink* sink = sink_for_plain_product(left, right);
    if (sink == nullptr) return in_general<at::_ops::mm, 0>(keys, left, right);
    return counted(*sink, left, right, [&] { return at::_ops::mm::redispatch(keys & keys_below, left, right); });
  }
  static at::Tensor addmm(c10::DispatchKeySet keys, const at::Tensor& bias, const at::Tensor& left,
                          const at::Tensor& right, const at::Scalar& beta, const at::Scalar& alpha) {
    FlopSink* sink = sink_for_plain_product(left, right);
    if (sink == nullptr) return in_general<at::_ops::addmm, 1>(keys, bias, left, right, beta, alpha);
    return counted(*sink, left, right,
                   [&] { return at::_ops::addmm::redispatch(keys & keys_below, bias, left, right, beta, alpha); });
  }

 private:
  static constexpr c10::DispatchKeySet keys_below{c10::DispatchKeySet::FULL_AFTER, counting_key};

  /// Null unless these are dense float32 matrices on the CPU, and there is one counter. Only there can a product be so
  /// quick that the general way would show.
  static FlopSink* sink_for_plain_product(const at::Tensor& left, const at::Tensor& right) {
    constexpr c10::DispatchKeySet plain{c10::DispatchKey::CPU, c10::DispatchKey::ADInplaceOrView,
                                        c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutocastCPU};
    const auto is_plain = [&](const at::Tensor& matrix) {
      return matrix.key_set() == plain && matrix.dim() == 2 && matrix.dtype() == at::kFloat;
    };
    const bool usual = !thread().inside_counted && !any_users_count_ && is_plain(left) && is_plain(right);
    return usual ? FlopSink::only_one_of_this_thread() : nullptr;
  }

  template <class Call>
  static at::Tensor counted(FlopSink& sink, const at::Tensor& left, const at::Tensor& right, const Call& run) {
    const Inside inside;
    at::Tensor result = run();
    const auto multiplications = static_cast<double>(left.numel()) * static_cast<double>(right.sizes()[1]);
    const bool lowered = result.dtype() != at::kFloat;  // By autocast.
    sink.add(lowered ? precision_of(result.scalar_type(), at::kCPU, at::Float32Op::MATMUL) : Precision::fp32,
             2 * multiplications);
    ++thread().seen;
    return result;
  }

  template <class Operator, std::size_t Left, class... Args>
  [[gnu::noinline]] static at::Tensor in_general(c10::DispatchKeySet keys, const Args&... args) {
    static constexpr flops::Formula formula{"", flops::product<Left>};
    static const Kernel* const kernel = new Kernel{Operator::name, &formula};
    at::Tensor result;
    kernel->observe(std::array{c10::IValue{args}...}, [&] {
      result = Operator::redispatch(keys & keys_below, args...);
      return &result;
    });
    return result;
  }

  /// `run` runs the operator, and gives its first result.
  template <class Call>
  void observe(OperatorArguments args, const Call& run) const {
    const at::Tensor* operand = flops::first_tensor(args);
    if (thread().inside_counted || operand == nullptr) {
      run();
      return;
    }
    const c10::Device device = operand->device();
    at::ScalarType type = operand->scalar_type();
    const std::optional<double> flops = count(args);
    if (!flops) {
      // One that is made of operators we can count needs no count of its own.
      const bool may_be_heavy = std::any_of(args.begin(), args.end(), is_matrix);
      const bool lacks_only_a_sparse_count = formula_ != nullptr && std::ranges::count_if(args, is_sparse) > 1;
      const std::uint64_t seen_before = thread().seen;
      run();
      if (may_be_heavy && thread().seen == seen_before) {
        const std::string name = lacks_only_a_sparse_count ? name_ + " of two sparse matrices" : name_;
        FlopSinks::instance().for_each_served(device, [&](FlopSink& sink) { sink.add_uncounted(name); });
        ++thread().seen;
      }
      return;
    }
    const at::Tensor* result = [&] {
      const Inside inside;
      return run();
    }();
    // Autocast lowers the operands after this kernel has seen them, but the result tells.
    if (result != nullptr && result->is_floating_point() && result->itemsize() <= c10::elementSize(type)) {
      type = result->scalar_type();
    }
    const Precision precision =
        precision_of(type, device, formula_ != nullptr ? formula_->family : at::Float32Op::MATMUL);
    FlopSinks::instance().for_each_served(device, [&](FlopSink& sink) { sink.add(precision, *flops); });
    ++thread().seen;
  }

  struct ThreadState {
    bool inside_counted = false;
    std::uint64_t seen = 0;
  };
  static ThreadState& thread() {
    thread_local ThreadState state;
    return state;
  }

  /// What a counted operator calls is already in its count.
  struct Inside {
    Inside() { thread().inside_counted = true; }
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside() { thread().inside_counted = false; }
  };

  static bool is_matrix(const c10::IValue& value) {
    return value.isTensorList() || (value.isTensor() && value.toTensor().defined() && value.toTensor().dim() >= 2);
  }

  static bool is_sparse(const c10::IValue& value) { return value.isTensor() && sparse::is_sparse(value.toTensor()); }

  [[nodiscard]] std::optional<double> count(OperatorArguments args) const {
    try {
      if (const auto users = instance().users_count(name_)) {
        const Inside inside;
        const double flops = (*users)(args);
        return is_finite(flops) && flops >= 0 ? std::optional{flops} : std::nullopt;
      }
      return formula_ != nullptr ? std::optional{formula_->count(args)} : std::nullopt;
    } catch (const std::exception&) {
      return std::nullopt;  // If the arguments are wrong, the operator itself says so better.
    }
  }

  std::string name_;
  const flops::Formula* formula_;
};

inline void FlopTap::tap(const c10::OperatorName& name) {
  const std::string_view space = name.getNamespace().value_or("");
  const std::string_view bare = std::string_view{name.name}.substr(space.empty() ? 0 : space.size() + 2);
  const auto has_part = [&](const auto& parts) {
    return std::any_of(parts.begin(), parts.end(),
                       [&](auto part) { return bare.find(part) != std::string_view::npos; });
  };
  const flops::Formula* formula = nullptr;
  bool wanted = users_counts_.contains(name.name);
  if (space == "aten") {
    for (const flops::Formula& known : flops::formulas) formula = known.name == bare ? &known : formula;
    wanted = wanted || formula != nullptr || (has_part(flops::heavy_name_parts) && !has_part(flops::light_name_parts));
  } else {
    wanted = wanted || std::count(flops::light_namespaces.begin(), flops::light_namespaces.end(), space) == 0;
  }
  if (!wanted || space.empty() || !tapped_.emplace(name.name, name.overload_name).second) return;
  auto& library = libraries_.emplace_back(torch::Library::IMPL, std::string{space}, counting_key, __FILE__, __LINE__);
  const std::string overload = c10::toString(name);
  if (overload == "aten::mm") {
    library.impl("mm", TORCH_FN(Kernel::mm));
  } else if (overload == "aten::addmm") {
    library.impl("addmm", TORCH_FN(Kernel::addmm));
  } else {
    library.impl(overload.c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Kernel>(name.name, formula)));
  }
  const auto op = c10::Dispatcher::singleton().findOp(name);
  if (formula == nullptr || !op || op->hasKernelForDispatchKey(Lookout::key)) return;
  Lookout::post(libraries_.emplace_back(torch::Library::IMPL, "aten", Lookout::key, __FILE__, __LINE__), overload,
                *formula);
}

inline void FlopTap::tap_new_operators() {
  const std::scoped_lock lock{mutex_};
  if (stale_.exchange(false)) {
    for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) tap(name);
  }
}

}  // namespace torchtally::detail
