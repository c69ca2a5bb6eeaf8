#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "torchtally/detail/folder/machine.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/support/os/variables.hpp"

namespace torchtally::detail {

inline std::chrono::milliseconds in_milliseconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>{seconds});
}

/// Where the ranks meet: at MASTER_ADDR, or else at a port of the first rank that `host` passes on.
inline c10::intrusive_ptr<c10d::Store> connect_store(const Launch& launch, double timeout, Group* host = nullptr) {
  c10d::TCPStoreOptions options;
  options.timeout = in_milliseconds(timeout);
  options.waitWorkers = false;
  options.multiTenant = true;
  options.isServer = launch.rank == 0 && environment_variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
  options.port = static_cast<std::uint16_t>(number_in_environment("MASTER_PORT", 1, 65535, options.port));
  std::string address = environment_variable("MASTER_ADDR");
  c10::intrusive_ptr<c10d::TCPStore> store;
  if (address.empty() && host != nullptr) {
    options.port = 0;
    if (launch.rank == 0) store = c10::make_intrusive<c10d::TCPStore>(host_name(), options);
    const nlohmann::json place = json_of_first_rank(*host, {host_name(), store ? store->getPort() : 0});
    place.at(0).get_to(address);
    place.at(1).get_to(options.port);
  }
  if (!store) store = c10::make_intrusive<c10d::TCPStore>(address, options);
  // torchrun's store outlives a restart, with the keys of the ranks that died.
  const std::string attempt = "torchtally/" + environment_variable("TORCHELASTIC_RESTART_COUNT");
  // The store counts a rank's joins, as each shared library of a process would have a static count of its own.
  const std::int64_t join = store->add(fmt::format("{}/joins/{}", attempt, launch.rank), 1);
  return c10::make_intrusive<c10d::PrefixStore>(fmt::format("{}/{}", attempt, join), store);
}

}  // namespace torchtally::detail
