#pragma once

#include <c10/core/CPUAllocator.h>

#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/support/os/libraries.hpp"
#include "torchtally/system/detail/heap_trimmer.hpp"
#include "torchtally/torch/detail/tensor_heap.hpp"
#include "torchtally/torch/tensor_heap.hpp"

namespace torchtally {

TORCHTALLY_INLINE bool use_tensor_heap() {
  c10::Allocator* const heap = &detail::TensorHeap::instance();
  if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
    detail::platform::keep_loaded(&detail::TensorHeap::smallest_block);
    c10::SetCPUAllocator(heap);
    detail::tensor_heap_trimmer = [] { detail::TensorHeap::instance().trim(); };
  }
  return c10::GetCPUAllocator() == heap;
}

}  // namespace torchtally
