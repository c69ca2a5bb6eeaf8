#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace torchtally::detail {

/// Where a GradScaler leaves the factor that it puts on a loss, for as long as someone on this thread wants to know.
inline std::weak_ptr<at::Tensor>& loss_scale_note() {
  thread_local std::weak_ptr<at::Tensor> note;
  return note;
}

}  // namespace torchtally::detail
