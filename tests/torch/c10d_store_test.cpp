#include <cstdlib>
#include <string>

#include "support/torch_test.hpp"
#include "torchtally/torch/detail/ranks/c10d_store.hpp"

namespace c10d_store_tests {
namespace {

/// A store on this machine that outlives each join, as torchrun's store does.
class LaunchersStore {
 public:
  LaunchersStore() {
    ::setenv("TORCHELASTIC_USE_AGENT_STORE", "True", 1);
    ::setenv("MASTER_ADDR", "127.0.0.1", 1);
    ::setenv("MASTER_PORT", std::to_string(server_.getPort()).c_str(), 1);
  }
  ~LaunchersStore() {
    for (const char* name : {"TORCHELASTIC_USE_AGENT_STORE", "MASTER_ADDR", "MASTER_PORT"}) ::unsetenv(name);
  }

 private:
  c10d::TCPStore server_{"127.0.0.1", {.port = 0, .isServer = true, .waitWorkers = false}};
};

TEST_CASE("the ranks of a join share fresh keys, whatever else their processes have joined") {
  const LaunchersStore store;
  const auto join_as = [](int rank) { return torchtally::detail::connect_store({.rank = rank, .size = 2}, 60); };
  for (int join = 0; join < 2; ++join) {
    CHECK(join_as(0)->add("arrived", 1) == 1);
    CHECK(join_as(1)->add("arrived", 1) == 2);
  }
}

}  // namespace
}  // namespace c10d_store_tests
