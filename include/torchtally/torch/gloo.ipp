#pragma once

#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "torchtally/groups/detail/backends.hpp"
#include "torchtally/torch/c10d_group.hpp"
#include "torchtally/torch/detail/ranks/c10d_store.hpp"
#include "torchtally/torch/gloo.hpp"

namespace torchtally::detail {

inline std::shared_ptr<Group> make_gloo_group(const Launch& launch, double timeout) {
  return reaching_peers(launch.rank, [&] {
    // This honours GLOO_SOCKET_IFNAME.
    const auto options = c10d::ProcessGroupGloo::Options::create_default(in_milliseconds(timeout));
    return std::make_shared<C10dGroup>(
        c10::make_intrusive<c10d::ProcessGroupGloo>(connect_store(launch, timeout), launch.rank, launch.size, options));
  });
}
inline const bool gloo_is_registered = (backends.gloo = make_gloo_group) != nullptr;

}  // namespace torchtally::detail
