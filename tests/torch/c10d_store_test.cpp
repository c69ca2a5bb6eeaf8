// How ranks find each other in a c10d store, whatever earlier ranks have left in it.

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <utility>
#include <vector>

#include "support/torch_test.hpp"
#include "torchtally/torch/detail/ranks/c10d_store.hpp"

namespace c10d_store_tests {
namespace {

namespace tt = torchtally;
using Catch::Matchers::ContainsSubstring;
using Store = c10::intrusive_ptr<c10d::Store>;
using Joining = std::future<Store>;

constexpr double ample = 60;
/// The timeout of a rank that is meant to give up.
constexpr double brief = 0.05;

Store new_server() {
  const c10d::TCPStoreOptions options{.port = 0, .isServer = true, .waitWorkers = false};
  return c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
}

/// Points the ranks to a port of this machine. With an agent, its store outlives each join, as torchrun's store does.
class Launcher {
 public:
  explicit Launcher(bool has_agent = true) {
    ::setenv("TORCHELASTIC_USE_AGENT_STORE", has_agent ? "True" : "False", 1);
    ::setenv("TORCHELASTIC_RESTART_COUNT", "0", 1);
    ::setenv("MASTER_ADDR", "127.0.0.1", 1);
    ::setenv("MASTER_PORT", std::to_string(dynamic_cast<c10d::TCPStore&>(*store).getPort()).c_str(), 1);
    if (!has_agent) store.reset();
  }
  ~Launcher() {
    ::unsetenv("TORCHELASTIC_USE_AGENT_STORE");
    ::unsetenv("TORCHELASTIC_RESTART_COUNT");
    ::unsetenv("MASTER_ADDR");
    ::unsetenv("MASTER_PORT");
  }

  Store store = new_server();
};

Joining join(int rank, int size, double timeout = ample) {
  return std::async(std::launch::async,
                    [=] { return tt::detail::connect_store({.rank = rank, .size = size}, timeout); });
}

Joining meet(const Store& store, int rank, int size, double timeout = ample) {
  return std::async(std::launch::async, [=] {
    return tt::detail::Meeting{store, rank, size, tt::detail::seconds_from_now(timeout)}.attend();
  });
}

/// Returns once the rank has written to the store.
Joining join_first(const Store& store, int rank, int size) {
  const std::int64_t keys = store->getNumKeys();
  Joining joining = join(rank, size);
  while (store->getNumKeys() == keys) std::this_thread::sleep_for(std::chrono::milliseconds{1});
  return joining;
}

template <class... Joinings>
std::vector<Joining> ranks_of(Joinings... joinings) {
  std::vector<Joining> ranks;
  (ranks.push_back(std::move(joinings)), ...);
  return ranks;
}

/// Checks that the ranks count up from 1 under one key, and gives their stores.
std::vector<Store> check_share_fresh_keys(std::vector<Joining> ranks) {
  std::vector<Store> stores;
  for (Joining& rank : ranks) {
    stores.push_back(rank.get());
    CHECK(stores.back()->add("arrived", 1) == std::ssize(stores));
  }
  return stores;
}

struct Death {};

/// Lets a rank make so many calls that change the store, and no wait.
class MortalStore : public c10d::PrefixStore {
 public:
  MortalStore(c10::intrusive_ptr<c10d::Store> store, int writes)
      : PrefixStore("job", std::move(store)), writes_left_(writes) {}

  using PrefixStore::compareSet;
  using PrefixStore::set;
  using PrefixStore::wait;
  using Bytes = std::vector<std::uint8_t>;

  void set(const std::string& key, const Bytes& value) override {
    count_write();
    PrefixStore::set(key, value);
  }
  void append(const std::string& key, const Bytes& value) override {
    count_write();
    PrefixStore::append(key, value);
  }
  Bytes compareSet(const std::string& key, const Bytes& expected, const Bytes& desired) override {
    count_write();
    return PrefixStore::compareSet(key, expected, desired);
  }
  std::int64_t add(const std::string& key, std::int64_t value) override {
    if (value != 0) count_write();
    return PrefixStore::add(key, value);
  }
  void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) override { throw Death{}; }

 private:
  void count_write() {
    if (writes_left_ == 0) throw Death{};
    --writes_left_;
  }

  int writes_left_;
};

/// Meetings of three ranks in one store.
struct ThreeRanks {
  [[nodiscard]] Joining attend(int rank, double timeout = ample) const {
    return meet(c10::make_intrusive<c10d::PrefixStore>("job", store), rank, 3, timeout);
  }

  void die_after(int writes, int rank) const {
    CHECK_THROWS_AS(meet(c10::make_intrusive<MortalStore>(store, writes), rank, 3).get(), Death);
  }

  Store store = c10::make_intrusive<c10d::HashStore>();
};

TEST_CASE("the ranks of a join share fresh keys, whatever else their processes have joined") {
  const Launcher launcher{GENERATE(true, false)};
  const auto first = check_share_fresh_keys(ranks_of(join(0, 2), join(1, 2)));
  const auto second = check_share_fresh_keys(ranks_of(join(0, 2), join(1, 2)));
  CHECK(first[1]->add("arrived", 0) == 2);
}

TEST_CASE("ranks meet although their agents have counted different restarts") {
  const Launcher launcher;
  Joining first = join_first(launcher.store, 0, 2);
  ::setenv("TORCHELASTIC_RESTART_COUNT", "1", 1);
  check_share_fresh_keys(ranks_of(std::move(first), join(1, 2)));
}

TEST_CASE("ranks meet after one has joined in vain, and in a job of another size") {
  const Launcher launcher;
  const int early = GENERATE(0, 1);
  CHECK_THROWS(join(early, 2, 0.5).get());
  check_share_fresh_keys(ranks_of(join(0, 2), join(1, 2)));
  check_share_fresh_keys(ranks_of(join(0, 3), join(1, 3), join(2, 3)));
  check_share_fresh_keys(ranks_of(join(0, 2), join(1, 2)));
}

TEST_CASE("a rank that died at any point of a meeting is not counted, and a rank that waits meets its successor") {
  const int writes = GENERATE(0, 1, 2, 3, 4, 5);
  const int dead = GENERATE(0, 1);
  CAPTURE(writes, dead);
  const ThreeRanks job;
  Joining survivor = job.attend(1 - dead);
  job.die_after(writes, dead);
  CHECK_THROWS_AS(job.attend(2, brief).get(), tt::PeerLostError);
  check_share_fresh_keys(ranks_of(std::move(survivor), job.attend(dead), job.attend(2)));
}

TEST_CASE("new ranks get fresh keys wherever the last rank to arrive at a meeting died") {
  const int writes = GENERATE(0, 1, 2, 3, 4, 5, 6, 7);
  CAPTURE(writes);
  const ThreeRanks job;
  std::vector<Joining> others = ranks_of(job.attend(0, 3 * brief), job.attend(1, 3 * brief));
  others[0].wait_for(std::chrono::duration<double>{brief});
  job.die_after(writes, 2);
  for (Joining& other : others) {
    try {
      other.get()->add("arrived", 1);
    } catch (const tt::PeerLostError&) {
      continue;  // Either is right: the rank may have died after it was counted.
    }
  }
  check_share_fresh_keys(ranks_of(job.attend(0), job.attend(1), job.attend(2)));
}

TEST_CASE("a rank that waits gives way to a new process with its number") {
  const Launcher launcher;
  Joining orphan = join_first(launcher.store, 1, 3);
  Joining successor = join(1, 3);
  CHECK_THROWS_WITH(orphan.get(), ContainsSubstring("another rank 1 joined in its place"));
  check_share_fresh_keys(ranks_of(join(0, 3), std::move(successor), join(2, 3)));
}

TEST_CASE("a rank that is early for the next join outlasts the first rank's last store") {
  const Launcher launcher{false};
  std::vector<Store> stores = check_share_fresh_keys(ranks_of(join(0, 2), join(1, 2)));
  Joining early = join_first(stores[0], 1, 2);
  stores.clear();
  check_share_fresh_keys(ranks_of(join(0, 2), std::move(early)));
}

TEST_CASE("a join that times out names the ranks that are missing") {
  const auto alone = [](int rank, int size) { meet(c10::make_intrusive<c10d::HashStore>(), rank, size, brief).get(); };
  CHECK_THROWS_WITH(alone(1, 3), ContainsSubstring("1 of 3 ranks joined within the timeout (missing: 0, 2)"));
  CHECK_THROWS_WITH(alone(0, 1024), ContainsSubstring("(missing: 1, 2, 3, 4, 5, 6, 7, 8 and more)"));
}

TEST_CASE("many ranks meet") {
  const Store store = c10::make_intrusive<c10d::HashStore>();
  constexpr int size = 256;
  std::vector<Joining> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) ranks.push_back(meet(store, rank, size));
  check_share_fresh_keys(std::move(ranks));
}

}  // namespace
}  // namespace c10d_store_tests
