#pragma once

namespace torchtally {

/// Gives large float32 matrix products on the CPU to oneDNN, where LibTorch's own are slow: MKL leaves the AVX-512 of
/// AMD's CPUs unused. This holds for any model, forward and backward, in the whole process. Call it before other
/// threads use LibTorch.
///
/// Results change by rounding, and repeat bit for bit. While at::globalContext().setUserEnabledMkldnn(false) holds,
/// the products are LibTorch's own again.
///
/// Gives false, and changes nothing, on any other CPU or with a LibTorch that does not have both MKL and oneDNN.
bool use_onednn_products();

}  // namespace torchtally

#ifndef TORCHTALLY_COMPILED
#include "torchtally/torch/onednn_products.ipp"
#endif
