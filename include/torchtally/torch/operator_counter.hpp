#pragma once

#include <functional>
#include <string>

#include "torchtally/core/device.hpp"
#include "torchtally/core/error.hpp"
#include "torchtally/torch/operator_arguments.hpp"

namespace torchtally {

/// Tells Mfu the FLOPs of one call of an operator, such as "myops::fused_mlp", in all its overloads.
///
///     tt::register_flop_count("myops::scale", [](tt::OperatorArguments) { return 0.0; });  // A light operator.
///
/// Call this function before the run begins. The count holds for the whole process. It takes the place of any count
/// that the library has for the operator, and of the counts of the operators that this operator calls. An operator that
/// computes the backward pass needs a count of its own.
///
/// `count` may be called on several threads at once. If it throws, or gives a negative or non-finite number, that call
/// of the operator is treated as having no count.
///
/// Throws an InputError if the name is not of the form namespace::name, or if `count` is empty.
void register_flop_count(const std::string& operator_name, std::function<double(OperatorArguments)> count);

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/operator_counter.ipp"
#endif
