#pragma once

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>

#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/callbacks/detail/other_threads.hpp"
#include "torchtally/detail/face/thread_notes.hpp"
#include "torchtally/detail/support/os/thread_activity.hpp"
#include "torchtally/torch/detail/flops/flop_sinks.hpp"
#include "torchtally/torch/detail/flops/formulas.hpp"

namespace torchtally::detail {

/// Reports the products of the threads that the counting key is off for, to each sink's OtherThreads. It is a second
/// kernel of each operator that has a formula, under a key that LibTorch has on for every thread.
class Lookout final : public c10::OperatorKernel {
 public:
  /// Only operators that make a tensor from nothing have a kernel of LibTorch's own here.
  static constexpr c10::DispatchKey key = c10::DispatchKey::BackendSelect;

  explicit Lookout(const flops::Formula& formula) : formula_(&formula) {}

  /// `library` is one for `key`.
  static void post(torch::Library& library, const std::string& overload, const flops::Formula& formula) {
    if (overload == "aten::mm") {
      library.impl("mm", TORCH_FN(Lookout::mm));
    } else if (overload == "aten::addmm") {
      library.impl("addmm", TORCH_FN(Lookout::addmm));
    } else {
      library.impl(overload.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Lookout>(formula)));
    }
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const auto run = [&] { op.redispatchBoxed(keys & keys_below, stack); };
    if (is_a_stranger()) {
      watch(formula_->count, torch::jit::last(*stack, op.schema().arguments().size()), run);
    } else {
      run();
    }
  }

 private:
  static constexpr c10::DispatchKeySet keys_below{c10::DispatchKeySet::FULL_AFTER, key};

  static at::Tensor mm(c10::DispatchKeySet keys, const at::Tensor& left, const at::Tensor& right) {
    return unboxed(left, right, [&] { return at::_ops::mm::redispatch(keys & keys_below, left, right); });
  }
  static at::Tensor addmm(c10::DispatchKeySet keys, const at::Tensor& bias, const at::Tensor& left,
                          const at::Tensor& right, const at::Scalar& beta, const at::Scalar& alpha) {
    return unboxed(left, right,
                   [&] { return at::_ops::addmm::redispatch(keys & keys_below, bias, left, right, beta, alpha); });
  }

  template <class Call>
  static at::Tensor unboxed(const at::Tensor& left, const at::Tensor& right, const Call& run) {
    if (!is_a_stranger()) return run();
    at::Tensor result;
    watch(flops::product<0>, std::array{c10::IValue{left}, c10::IValue{right}}, [&] { result = run(); });
    return result;
  }

  /// A Prefetch's thread, and one that drives a Run, are known to help no other thread's step.
  static bool is_a_stranger() {
    if (c10::impl::tls_is_dispatch_key_included(counting_key)) return false;
    if (FlopSinks::instance().size() == 0 || inside_a_product_) return false;
    const ThreadNotes& notes = ThreadNotes::of_this_thread();
    return !notes.reads_ahead && notes.run.expired();
  }

  using Count = double (*)(OperatorArguments);
  using Reports = std::vector<std::pair<std::shared_ptr<FlopSink>, OtherThreads::Product>>;

  static void watch(Count count, OperatorArguments args, c10::function_ref<void()> run) {
    Reports reports = begin_reports(count, args);
    inside_a_product_ = true;
    const auto leave = c10::make_scope_exit([] { inside_a_product_ = false; });
    run();
    for (auto& [sink, product] : reports) {
      product.while_counting = product.while_counting && sink->running;
      if (sink->other_threads.needs_to_know_of_waiting(product))
        product.awaited = platform::is_asleep(sink->training_task);
      sink->other_threads.add(product);
    }
  }

  static Reports begin_reports(Count count, OperatorArguments args) {
    const at::Tensor* operand = flops::first_tensor(args);
    if (operand == nullptr) return {};
    OtherThreads::Product product{.kind = kind_of_work(), .thread = at::RecordFunction::currentThreadId()};
    const auto node = torch::autograd::get_current_node();
    product.forward_ran_here = node && node->thread_id() == product.thread;
    try {
      product.flops = count(args);
    } catch (const std::exception&) {
      return {};  // If the arguments are wrong, the operator itself says so better.
    }
    Reports reports;
    for (const auto& sink : FlopSinks::instance().all()) {
      if (sink->training_thread == product.thread) return {};
      if (sink->device().type() != operand->device().type()) continue;
      product.began = sink->other_threads.moment();
      product.while_counting = sink->running;
      reports.emplace_back(sink, product);
    }
    return reports;
  }

  static OtherThreads::Kind kind_of_work() {
    if (torch::autograd::get_current_graph_task_id() != -1) return OtherThreads::Kind::backward;
    return at::in_parallel_region() ? OtherThreads::Kind::parallel : OtherThreads::Kind::plain;
  }

  static inline thread_local bool inside_a_product_ = false;
  const flops::Formula* formula_;
};

}  // namespace torchtally::detail
