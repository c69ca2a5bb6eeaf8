#pragma once

/// @file
/// Kept for programs written against 0.1, which found Activity here.

#include "torchtally/core/system_feed.hpp"
