#include "torchtally/torch/detail/flops/flop_counting.hpp"
#include "torchtally/torch/detail/profile/step_recorder.hpp"

int main() {
  namespace profile = torchtally::detail::profile;
  const at::Tensor weight = at::ones({5, 7}).requires_grad_();
  torchtally::detail::TorchOperatorCounter counter{at::kCPU};
  profile::OperatorKinds kinds{at::kCPU};
  profile::ModelMap no_model;
  profile::StepRecorder recorder{kinds, no_model, {}};
  counter.resume();
  at::ones({3, 5}).mm(weight).sum().backward();
  const double counted = counter.flops().at(static_cast<std::size_t>(torchtally::Precision::fp32));
  double recorded = 0;
  for (const profile::Kernel& kernel : recorder.finish().kernels) recorded += kernel.flops;
  fmt::print("counted {} FLOPs, and recorded {}\n", counted, recorded);
  return counted == 2 * (2 * 3 * 5 * 7) && recorded == counted ? 0 : 1;
}
