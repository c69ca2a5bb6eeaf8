#pragma once

namespace finetune {

/// From now on, large tensors on the CPU come from a heap of their own, which keeps what they free.
///
/// In malloc's heap, autograd's small objects lie between the activations. What backward frees then stays in pieces
/// that are too small for the gradients, and a deep model needs far more memory than its tensors hold.
void use_tensor_heap();

}  // namespace finetune
