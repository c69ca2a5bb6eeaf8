#pragma once

#include <memory>
#include <string>

#include "torchtally/core/tracker.hpp"

namespace torchtally::detail {

/// A place that a run's records go to, each on a thread of its own.
struct Destination {
  std::shared_ptr<Tracker> tracker;
  std::string name;
  RunInfo run;
  /// Filters and muting do not apply to it.
  bool gets_everything = false;
};

}  // namespace torchtally::detail
