// torchtally::compiled: the bodies of the public headers that need LibTorch.

#include <torch/torch.h>

#include "torchtally/torch/adamw.ipp"
#include "torchtally/torch/allocation_failure.ipp"
#include "torchtally/torch/checkpoints.ipp"
#include "torchtally/torch/decay_groups.ipp"
#include "torchtally/torch/detail/face/batches.ipp"
#include "torchtally/torch/detail/face/model.ipp"
#include "torchtally/torch/detail/face/prefetch_walk.ipp"
#include "torchtally/torch/detail/face/tensor_scalar.ipp"
#include "torchtally/torch/detail/face/trainer_base.ipp"
#include "torchtally/torch/device.ipp"
#include "torchtally/torch/dropout.ipp"
#include "torchtally/torch/footprint.ipp"
#include "torchtally/torch/job.ipp"
#include "torchtally/torch/linear_cross_entropy.ipp"
#include "torchtally/torch/mixed_precision.ipp"
#include "torchtally/torch/operator_counter.ipp"
#include "torchtally/torch/prefetch.ipp"
#include "torchtally/torch/safetensors.ipp"
#include "torchtally/torch/seeded_sampler.ipp"
#include "torchtally/torch/shard.ipp"
