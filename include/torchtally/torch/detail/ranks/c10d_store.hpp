#pragma once

#include <c10/util/Exception.h>

#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "torchtally/detail/folder/machine.hpp"
#include "torchtally/detail/ranks/gather.hpp"
#include "torchtally/detail/ranks/launch.hpp"
#include "torchtally/detail/support/clock.hpp"
#include "torchtally/detail/support/os/variables.hpp"
#include "torchtally/torch/detail/ranks/meeting.hpp"

namespace torchtally::detail {

inline std::chrono::milliseconds in_milliseconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>{seconds});
}

/// The store at MASTER_ADDR, or else at a port of the first rank that `host` passes on.
inline c10::intrusive_ptr<c10d::Store> open_store(bool is_server, SteadyTime deadline, Group* host) {
  c10d::TCPStoreOptions options;
  options.timeout = milliseconds_until(deadline);
  options.waitWorkers = false;
  options.multiTenant = true;
  options.isServer = is_server;
  options.port = static_cast<std::uint16_t>(number_in_environment("MASTER_PORT", 1, 65535, options.port));
  std::string address = environment_variable("MASTER_ADDR");
  c10::intrusive_ptr<c10d::TCPStore> store;
  if (address.empty() && host != nullptr) {
    options.port = 0;
    if (is_server) store = c10::make_intrusive<c10d::TCPStore>(host_name(), options);
    const nlohmann::json place = json_of_first_rank(*host, {host_name(), store ? store->getPort() : 0});
    place.at(0).get_to(address);
    place.at(1).get_to(options.port);
  }
  if (!store) store = c10::make_intrusive<c10d::TCPStore>(address, options);
  return store;
}

/// Waits for all ranks, and gives them a store with no keys of any other join.
inline c10::intrusive_ptr<c10d::Store> connect_store(const Launch& launch, double timeout, Group* host = nullptr) {
  const SteadyTime deadline = seconds_from_now(timeout);
  const bool first_rank_serves = environment_variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
  // A rank that is early may reach the store of the first rank's last join, which closes with that join's group.
  const bool may_reopen = first_rank_serves && launch.rank != 0 && host == nullptr;
  while (true) {
    const auto store = open_store(first_rank_serves && launch.rank == 0, deadline, host);
    store->setTimeout(in_milliseconds(timeout));
    try {
      return Meeting{store, launch.rank, launch.size, deadline}.attend();
    } catch (const c10::DistNetworkError&) {
      if (!may_reopen || std::chrono::steady_clock::now() >= deadline) throw;
    }
  }
}

}  // namespace torchtally::detail
