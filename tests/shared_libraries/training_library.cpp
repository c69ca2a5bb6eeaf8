#include "training_library.hpp"

#include <ATen/ops/ones.h>

#include "torchtally/callbacks/mfu.hpp"
#include "torchtally/core/run.hpp"
#include "torchtally/torch/device.hpp"

namespace {

namespace tt = torchtally;

double flops_per_step(int rows) {
  constexpr int steps = 500;
  tt::Run run{{}, tt::environment(at::kCPU)};
  run.add_callback(tt::Mfu{});
  run.begin();
  const at::Tensor weight = at::ones({4, 4}).requires_grad_();
  for (int step = 0; step < steps; ++step) {
    run.step_begin();
    at::ones({rows, 4}).mm(weight).sum().backward();
    run.step_end();
  }
  const tt::TrainOutput output = run.end();
  if (!output.metrics.contains("train_mfu")) return -1;
  return output.metrics.number("total_flops").value_or(0) / steps;
}

void count_each_product_as(double flops) {
  tt::register_flop_count("aten::mm", [flops](tt::OperatorArguments) { return flops; });
}

const void* cpu_device() { return tt::environment(at::kCPU).device.get(); }

}  // namespace

extern "C" [[gnu::visibility("default")]] const TrainingLibrary training_library{flops_per_step, count_each_product_as,
                                                                                 cpu_device};
