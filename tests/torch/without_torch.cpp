#include "without_torch.hpp"

#include "torchtally/callbacks/model_load_timer.hpp"
#include "torchtally/core/scalar.hpp"

#ifdef TORCH_API
#error "this file must be compiled by itself, and without LibTorch's headers"
#endif

static_assert(torchtally::ScalarLike<at::Tensor>, "the concept means the same in every file of a program");

std::optional<std::int64_t> without_torch::loaded_bytes(const std::shared_ptr<torch::nn::Module>& model) {
  const torchtally::ModelLoadTimer timer;
  timer.measure([&] { return model; });
  return timer.bytes();
}
