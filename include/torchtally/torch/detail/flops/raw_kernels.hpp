#pragma once

// Notices an autograd::Function that multiplies by a trained matrix with code of its own.

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/flops/flop_sinks.hpp"

namespace torchtally::detail::raw_kernels {

using Node = torch::autograd::Node;
using Shape = std::vector<std::int64_t>;

template <std::size_t Size>
bool starts_with_any(std::string_view name, const std::array<std::string_view, Size>& beginnings) {
  return std::ranges::any_of(beginnings, [&](std::string_view beginning) { return name.starts_with(beginning); });
}

/// Of one result of the node's forward pass. Empty where it is not known.
inline Shape shape_of_result(const Node& node, std::size_t result) {
  const auto& metadata = node.input_metadata(result);
  if (metadata.was_default_constructed() || metadata.is_nested_tensor()) return {};
  Shape shape;
  for (const c10::SymInt& size : metadata.shape_as_dim_vector()) shape.push_back(size.maybe_as_int().value_or(0));
  return shape;
}

/// Whether the node is that of a parameter, or of a view or a cast of a parameter.
inline bool is_of_a_parameter(const Node* node) {
  constexpr auto views = std::to_array<std::string_view>(
      {"TBackward", "Transpose", "Permute", "View", "UnsafeView", "Reshape", "Clone", "ToCopy"});
  while (node != nullptr && node->num_outputs() == 1 && starts_with_any(node->name(), views)) {
    node = node->next_edge(0).function.get();
  }
  return node != nullptr && node->num_outputs() == 0;
}

inline bool is_a_matrix(const Shape& shape) {
  return std::ranges::count_if(shape, [](std::int64_t size) { return size > 1; }) >= 2;
}

/// A product's result has one of the weight's sizes. An elementwise result ends in all of them, which only a square
/// weight's product can do too.
inline bool may_be_a_product(const Shape& weight, const Shape& result) {
  if (result.size() < 2 || std::ranges::find_first_of(result, weight) == result.end()) return false;
  const bool is_square = weight.size() == 2 && weight[0] == weight[1];
  return is_square || result.size() < weight.size() || !std::equal(weight.rbegin(), weight.rend(), result.rbegin());
}

/// The elements of each trained matrix that the Function seems to multiply by.
inline std::vector<std::int64_t> weights_of(const Node& function) {
  std::vector<std::int64_t> weights;
  if (function.num_outputs() < 2 || function.num_inputs() == 0) return weights;  // A product has two operands.
  const Shape result = shape_of_result(function, 0);
  const auto matrices = std::ranges::count_if(function.next_edges(), [](const torch::autograd::Edge& edge) {
    return edge.function && is_a_matrix(shape_of_result(*edge.function, edge.input_nr));
  });
  for (const torch::autograd::Edge& edge : function.next_edges()) {
    if (!is_of_a_parameter(edge.function.get())) continue;
    const Shape weight = shape_of_result(*edge.function, edge.input_nr);
    if (weight == result && matrices == 1) continue;  // It changes the weight itself, as a quantizer does.
    if (is_a_matrix(weight) && may_be_a_product(weight, result)) weights.push_back(c10::multiply_integers(weight));
  }
  return weights;
}

/// Whether an operator at most allocates, fills, copies or views, as the code around a raw kernel does.
inline bool computes_nothing(std::string_view name) {
  constexpr auto idle = std::to_array<std::string_view>(
      {"empty",   "new_",       "zero",       "ones",      "full",      "fill",    "copy",
       "clone",   "contiguous", "_to_copy",   "detach",    "alias",     "view",    "_unsafe_view",
       "reshape", "_reshape",   "as_strided", "transpose", "permute",   "resize",  "resolve",
       "expand",  "slice",      "narrow",     "squeeze",   "unsqueeze", "flatten", "unflatten"});
  constexpr std::string_view aten = "aten::";
  if (!name.starts_with(aten)) return false;
  name.remove_prefix(aten.size());
  return name == "t" || name == "to" || starts_with_any(name, idle);
}

/// Lasts as long as the backward pass of one Function that has such a matrix.
class Suspect final : public at::ObserverContext {
 public:
  Suspect(const Node& function, std::vector<std::int64_t> weights, c10::Device device)
      : function_(&function), weights_(std::move(weights)) {
    FlopSinks::instance().for_each_served(device, [&](FlopSink& sink) {
      sinks_.push_back({sink.shared_from_this(), sink.products(), sink.forwards.ran_no_product(function)});
    });
    operators_ = at::addThreadLocalCallback(
        at::RecordFunctionCallback{nullptr, after_operator}.needsOutputs(true).scopes({at::RecordScope::FUNCTION}));
    current_ = this;
  }
  Suspect(const Suspect&) = delete;
  Suspect& operator=(const Suspect&) = delete;
  ~Suspect() override {
    current_ = nullptr;
    at::removeCallback(operators_);
  }

  /// A callback for the training thread, which hands it on to its backward threads.
  static at::RecordFunctionCallback callback() {
    return at::RecordFunctionCallback{before_node, after_node}.scopes({at::RecordScope::BACKWARD_FUNCTION});
  }

 private:
  struct Watched {
    std::shared_ptr<FlopSink> sink;
    std::int64_t products_before;
    bool forward_ran_no_product;
  };

  static std::unique_ptr<at::ObserverContext> before_node(const at::RecordFunction& record) {
    if (current_ != nullptr) {
      // A Function that runs a backward pass of its own is made of operators. Two counters also see each node twice.
      if (torch::autograd::get_current_node().get() != current_->function_) current_->runs_other_nodes_ = true;
      return nullptr;
    }
    if (std::string_view{record.name()}.find("CppNode<") == std::string_view::npos) return nullptr;
    const auto function = torch::autograd::get_current_node();
    std::vector<std::int64_t> weights = function ? weights_of(*function) : std::vector<std::int64_t>{};
    if (weights.empty()) return nullptr;
    return std::make_unique<Suspect>(*function, std::move(weights), function->input_metadata(0).device());
  }

  static void after_operator(const at::RecordFunction& record, at::ObserverContext* /*context*/) {
    if (current_ == nullptr || computes_nothing(record.name())) return;
    for (const c10::IValue& result : record.outputs()) {
      if (!result.isTensor() || !result.toTensor().defined()) continue;
      if (std::ranges::count(current_->weights_, result.toTensor().numel()) > 0)
        current_->operator_made_gradient_ = true;
    }
  }

  static void after_node(const at::RecordFunction& /*record*/, at::ObserverContext* context) {
    if (context != nullptr) static_cast<const Suspect*>(context)->judge();
  }

  /// A lookup or an elementwise Function runs no product either, but there an operator makes the weight's gradient.
  void judge() const {
    if (runs_other_nodes_) return;
    for (const Watched& watched : sinks_) {
      const bool backward_ran_products = watched.sink->products() > watched.products_before;
      if (backward_ran_products ? watched.forward_ran_no_product : !operator_made_gradient_) {
        watched.sink->add_bypass(
            "an autograd::Function seems to multiply by a weight in a kernel of its own; report Counts::flops, or "
            "make the kernel an operator and give it a count with register_flop_count");
      }
    }
  }

  static inline thread_local Suspect* current_ = nullptr;
  const Node* function_;
  std::vector<std::int64_t> weights_;
  std::vector<Watched> sinks_;
  at::CallbackHandle operators_ = at::INVALID_CALLBACK_HANDLE;
  bool operator_made_gradient_ = false;
  bool runs_other_nodes_ = false;
};

}  // namespace torchtally::detail::raw_kernels
