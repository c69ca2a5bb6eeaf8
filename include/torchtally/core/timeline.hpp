#pragma once

/// @file
/// Kept for programs written against 0.1, which found TimeScope here.

#include "torchtally/core/environment.hpp"
#include "torchtally/core/ledger.hpp"
#include "torchtally/core/scalar.hpp"
#include "torchtally/core/system_feed.hpp"
#include "torchtally/core/time_scope.hpp"
