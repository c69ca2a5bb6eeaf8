#pragma once

/// @file
/// Including this header lets join_job() use c10d's NCCL backend. That needs a CUDA build of LibTorch, and nccl.h: link
/// torchtally::nccl, which finds nccl.h and includes this file for you.

#include "torchtally/core/json.hpp"  // Programs written against 0.1 may get its names from here.
#include "torchtally/torch/c10d_group.hpp"
#include "torchtally/torch/nccl.ipp"
