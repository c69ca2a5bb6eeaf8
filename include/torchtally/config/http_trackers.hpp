#pragma once

/// @file
/// Lets a config name the trackers `mlflow` and `aim` in the whole program, once any one file includes this header. It
/// needs libcurl. Linking the CMake target torchtally::curl both includes the header and links libcurl.

#include "torchtally/config/config.hpp"
#include "torchtally/core/run_setup.hpp"  // For programs written against 0.1.
#include "torchtally/trackers/aim.hpp"
#include "torchtally/trackers/mlflow.hpp"

// An optional component is in neither compiled library.
#include "torchtally/config/http_trackers.ipp"
