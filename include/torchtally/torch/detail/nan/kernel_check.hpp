#pragma once

#include <ATen/ATen.h>
#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "torchtally/torch/detail/nan/faults.hpp"
#include "torchtally/torch/detail/nan/operands.hpp"
#include "torchtally/torch/detail/nan/origins.hpp"
#include "torchtally/torch/detail/sparse.hpp"

namespace torchtally::detail::nan_trace {

/// Tells for one call of an operator whether it made the faults in its results, or only passed them on.
class KernelCheck {
 public:
  /// Before the operator runs.
  KernelCheck(Origins& origins, const OperatorKind& kind, int call, Values inputs)
      : origins_(&origins),
        kind_(&kind),
        call_(call),
        shapes_(profile::shapes_of(inputs)),
        is_pointwise_(kind.handle && kind.handle->hasTag(at::Tag::pointwise)) {
    const Operands operands{kind, inputs};
    operands.for_each_read([this](const c10::IValue& value) { read(value); });
    operands.for_each_written([this](const c10::IValue& value) {
      profile::for_each_tensor(value, [this](const at::Tensor& tensor) { written_.push_back(tensor); });
    });
    profile::for_each_tensor(
        inputs, [this](const at::Tensor& tensor) { storages_.push_back(storage_of(sparse::values_of(tensor))); });
    if (takes_masks(kind) && all_read_.of[too_low]) all_read_.of[too_low]->is_intended = true;
  }

  /// Gives the culprit in a result of one element, such as a loss, or null.
  OriginPtr finish(Values results) {
    if (results.size() == 1 && results.front().isDouble() && all_read_.culprit()) origins_->read_out = all_read_;
    std::vector<at::Tensor> tensors;
    profile::for_each_tensor(results, [&](const at::Tensor& tensor) { tensors.push_back(tensor); });
    if (tensors.empty()) tensors = written_;
    OriginPtr of_a_scalar;
    for (const at::Tensor& tensor : tensors) {
      // What attention keeps for its backward pass has infinities for masked rows, and padding that is never filled.
      const bool is_private = &tensor != tensors.data() && takes_masks(*kind_);
      const Taint taint = check(tensor, is_private);
      if (tensor.numel() == 1 && !of_a_scalar) of_a_scalar = taint.culprit();
    }
    return of_a_scalar;
  }

 private:
  struct Input {
    Taint taint;
    at::Tensor places;  // Of its faults. Only for a pointwise operator.
  };

  void read(const c10::IValue& value) {
    if (value.isDouble()) numbers_ |= faults_in(value.toDouble());
    profile::for_each_tensor(value, [this](const at::Tensor& tensor) {
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
        numbers_ |= faults_in(tensor);
        return;
      }
      const Taint taint = origins_->trace(tensor, kind_->reads_values ? none : call_);
      if (!taint.culprit()) return;
      all_read_.merge(taint);
      is_pointwise_ = is_pointwise_ && has_plain_places(tensor);
      if (is_pointwise_) inputs_.push_back({taint, tensor.isfinite().logical_not()});
    });
  }

  static bool has_plain_places(const at::Tensor& tensor) {
    return profile::is_plain(tensor) && !tensor.is_complex() && tensor.element_size() > 1;
  }

  Taint check(const at::Tensor& result, bool is_private) {
    const at::Tensor elements = elements_of(result);
    const at::Tensor& stored = elements.defined() ? elements : result;
    if (std::ranges::count(storages_, storage_of(stored)) == 0 && !sparse::is_sparse(result))
      origins_->note_new(stored, call_);
    if (!elements.defined()) return {};
    const Faults faults = faults_in(elements);
    Taint taint;
    for (const Fault fault : all_faults) {
      if (!faults[fault]) continue;
      OriginPtr& origin = taint.of.at(fault);
      origin = is_private ? made(fault) : explain(fault, causes_of(fault, result));
      if (is_private) origin->is_intended = true;
    }
    if (faults.none()) origins_->note_absorbed(all_read_);
    origins_->note_written(elements, taint);
    return taint;
  }

  /// The faults among the inputs that can have led to this one. A pointwise operator shows that element by element.
  [[nodiscard]] Taint causes_of(Fault fault, const at::Tensor& result) const {
    if (!is_pointwise_ || !has_plain_places(result) || inputs_.empty()) return all_read_;
    const at::Tensor places = places_of(fault, result);
    at::Tensor unexplained = places;
    Taint causes;
    for (const Input& input : inputs_) {
      if (!at::is_expandable_to(input.places.sizes(), places.sizes())) return all_read_;
      const at::Tensor its_places = input.places.to(places.device());
      if (places.logical_and(its_places).any().item<bool>()) causes.merge(input.taint);
      unexplained = unexplained.logical_and(its_places.logical_not());
    }
    const OriginPtr& earlier = causes.of.at(fault);
    const bool has_made_more = unexplained.any().item<bool>();
    return has_made_more && !(earlier && earlier->innocence() == 0) ? Taint{} : causes;
  }

  OriginPtr explain(Fault fault, const Taint& causes) {
    return fault == undefined ? explain_nan(causes) : explain_infinity(fault, causes);
  }

  /// An infinity that was never meant is the cause. One that was meant is not: the operator that spoils it is.
  OriginPtr explain_nan(const Taint& causes) {
    OriginPtr culprit = causes.culprit();
    if (culprit && (!culprit->is_intended || culprit == causes.of[undefined])) return culprit;
    return numbers_[undefined] ? given(undefined) : made(undefined, culprit);
  }

  OriginPtr explain_infinity(Fault fault, const Taint& causes) {
    if (const OriginPtr& same = causes.of.at(fault)) return same;
    const OriginPtr& opposite = causes.of.at(fault == too_high ? too_low : too_high);
    if (opposite && (is_pointwise_ || opposite->source != nonfinite_source::number)) return opposite;
    // The order of a norm may be infinite too, but does not go into the result.
    const bool takes_its_number = !mentions(*kind_, "norm") && (numbers_[too_high] || numbers_[too_low]);
    return takes_its_number ? given(fault) : made(fault, opposite);
  }

  OriginPtr made(Fault fault, OriginPtr from = nullptr) {
    const auto node = torch::autograd::get_current_node();
    return origins_->add({.source = nonfinite_source::operation,
                          .fault = fault,
                          .call = call_,
                          .kernel = kind_->name,
                          .node = node ? node->name() : "",
                          .shapes = shapes_,
                          .from = std::move(from)});
  }

  OriginPtr given(Fault fault) {
    if (fault != too_low && origins_->read_out.of.at(fault)) return origins_->read_out.of.at(fault);
    OriginPtr origin = made(fault);
    origin->source = nonfinite_source::number;
    origin->is_intended = true;
    return origin;
  }

  Origins* origins_;
  const OperatorKind* kind_;
  int call_;
  std::vector<std::int64_t> shapes_;
  bool is_pointwise_;
  Faults numbers_;  // Among the arguments that are no tensors.
  Taint all_read_;
  std::vector<Input> inputs_;
  std::vector<at::Tensor> written_;
  std::vector<const c10::StorageImpl*> storages_;  // Of all the inputs.
};

}  // namespace torchtally::detail::nan_trace
