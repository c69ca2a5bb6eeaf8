#pragma once

/// @file
/// Including this header lets join_job() use c10d's Gloo backend. LibTorch holds Gloo's code but not its headers: link
/// torchtally::gloo, which finds the headers and includes this file for you.

#include "torchtally/core/json.hpp"  // Programs written against 0.1 may get its names from here.
#include "torchtally/torch/c10d_group.hpp"
#include "torchtally/torch/gloo.ipp"
