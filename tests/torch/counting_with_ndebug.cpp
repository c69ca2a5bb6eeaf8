#include "torchtally/torch/detail/flops/flop_counting.hpp"

int main() {
  const at::Tensor weight = at::ones({5, 7}).requires_grad_();
  torchtally::detail::TorchOperatorCounter counter{at::kCPU};
  counter.resume();
  at::ones({3, 5}).mm(weight).sum().backward();
  const double counted = counter.flops().at(static_cast<std::size_t>(torchtally::Precision::fp32));
  fmt::print("counted {} FLOPs\n", counted);
  return counted == 2 * (2 * 3 * 5 * 7) ? 0 : 1;
}
