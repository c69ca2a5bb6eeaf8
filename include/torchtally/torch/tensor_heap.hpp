#pragma once

namespace torchtally {

/// From now on, tensors of 32 KiB or more on the CPU come from a heap of their own, on huge pages where the system has
/// them. The heap keeps what they free, until a run with CpuMemory begins. The heap serves the whole process, and
/// cannot be turned off. Call it before other threads use LibTorch.
///
/// In malloc's heap, autograd's small objects lie between the activations. What backward frees then stays in pieces
/// that are too small for the gradients, and a deep model needs far more memory than its tensors hold.
///
/// Gives false, and changes nothing, if the program has set another allocator, as Profile does in a step that it
/// records.
bool use_tensor_heap();

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/tensor_heap.ipp"
#endif
