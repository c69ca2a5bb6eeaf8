#pragma once

#include <ATen/core/ivalue.h>
#include <c10/util/ArrayRef.h>

namespace torchtally {

/// The arguments of one call of an operator, in the order of the operator's schema. The view is valid only during the
/// call of the function that receives it. See register_flop_count.
using OperatorArguments = c10::ArrayRef<c10::IValue>;

}  // namespace torchtally
