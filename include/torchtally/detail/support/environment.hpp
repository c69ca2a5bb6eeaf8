#pragma once

#include <memory>
#include <string>

#include "torchtally/core/environment.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/terminal.hpp"

namespace torchtally::detail {

inline Environment with_defaults(Environment environment) {
  if (!environment.clock) environment.clock = steady_seconds;
  if (!environment.device) environment.device = std::make_shared<Device>();
  if (!environment.group) environment.group = std::make_shared<Group>();
  if (!environment.warn) {
    environment.warn = [rank = environment.group->rank()](const std::string& message) {
      print_warning(rank == 0 ? message : fmt::format("rank {}: {}", rank, message));
    };
  }
  return environment;
}

}  // namespace torchtally::detail
