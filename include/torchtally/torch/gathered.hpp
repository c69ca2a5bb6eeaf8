#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

namespace torchtally {

/// The tensors that an evaluation's step gave to Context::gather(), by name. Each is on the CPU, and has the rows of
/// all batches and ranks.
class Gathered : public std::map<std::string, at::Tensor> {
 public:
  /// As in `Gathered{{"logits", logits}, {"labels", labels}}`.
  using map::map;

  /// The tensor of this name. If there is none, it throws an InputError that lists the names that were gathered.
  [[nodiscard]] const at::Tensor& at(const std::string& name) const;
  /// The same as at(). It never adds a name.
  [[nodiscard]] const at::Tensor& operator[](const std::string& name) const { return at(name); }
};

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/gathered.ipp"
#endif
