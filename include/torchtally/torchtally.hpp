#pragma once

/// @file
/// All of torchtally but its optional components.

#include <torch/torch.h>

#include "torchtally/core.hpp"
#include "torchtally/torch/adamw.hpp"
#include "torchtally/torch/allocation_failure.hpp"
#include "torchtally/torch/check_resume.hpp"
#include "torchtally/torch/checkpoints.hpp"
#include "torchtally/torch/classification_metrics.hpp"
#include "torchtally/torch/decay_groups.hpp"
#include "torchtally/torch/device.hpp"
#include "torchtally/torch/dropout.hpp"
#include "torchtally/torch/ema.hpp"
#include "torchtally/torch/exported.hpp"
#include "torchtally/torch/footprint.hpp"
#include "torchtally/torch/gathered.hpp"
#include "torchtally/torch/job.hpp"
#include "torchtally/torch/layer_stats.hpp"
#include "torchtally/torch/linear_cross_entropy.hpp"
#include "torchtally/torch/mixed_precision.hpp"
#include "torchtally/torch/nan_trace.hpp"
#include "torchtally/torch/onednn_products.hpp"
#include "torchtally/torch/operator_counter.hpp"
#include "torchtally/torch/prefetch.hpp"
#include "torchtally/torch/profile.hpp"
#include "torchtally/torch/recompute.hpp"
#include "torchtally/torch/reduce_on_plateau.hpp"
#include "torchtally/torch/safetensors.hpp"
#include "torchtally/torch/seeded_sampler.hpp"
#include "torchtally/torch/shard.hpp"
#include "torchtally/torch/step.hpp"
#include "torchtally/torch/tensor_callback.hpp"
#include "torchtally/torch/tensor_heap.hpp"
#include "torchtally/torch/trainer.hpp"
