#pragma once

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <set>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/support/clock.hpp"

namespace torchtally::detail {

/// At least 1, as a store takes 0 for no timeout.
inline std::chrono::milliseconds milliseconds_until(SteadyTime deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  return std::max(left, std::chrono::milliseconds{1});
}

/// One rank's part in finding keys that all ranks share and that nobody has used.
///
/// torchrun's store keeps the keys of ranks that died. Its agents count their restarts apart, and one agent may restart
/// its ranks while the others wait. So no variable tells which keys are current, and the ranks meet in numbered rounds:
///
/// - A rank that arrives calls off the open round, which may have counted ranks that have died since.
/// - Every waiting rank then reports to the next round. The rank that makes the count full declares that round met.
///
/// A round is open until it has an outcome, which is written once. So all ranks agree on the round that was met, and
/// each of them was alive after the last one had arrived. A rank may die between any two calls to the store.
class Meeting {
 public:
  Meeting(c10::intrusive_ptr<c10d::Store> store, int rank, int size, SteadyTime deadline)
      : store_(c10::make_intrusive<c10d::PrefixStore>(fmt::format("torchtally/{}-ranks", size), std::move(store))),
        rank_(rank),
        size_(size),
        deadline_(deadline) {}

  /// Waits for all ranks, and gives the part of the store that is theirs alone.
  c10::intrusive_ptr<c10d::Store> attend() {
    ticket_ = store_->add(tickets_key(), 1);
    find_open_round();
    close_round(called_off);
    while (true) {
      find_open_round();
      require_newest_ticket();
      report();
      if (wait_for_outcome() == met) return c10::make_intrusive<c10d::PrefixStore>(round_key("keys"), store_);
      pause();
    }
  }

 private:
  static constexpr const char* met = "met";
  static constexpr const char* called_off = "called off";
  /// A closed round, from which the search for the open one starts. It may lag behind.
  static constexpr const char* recent_round_key = "recent round";

  [[nodiscard]] std::string tickets_key() const { return fmt::format("tickets/{}", rank_); }
  [[nodiscard]] std::string round_key(std::string_view name) const { return fmt::format("{}/{}", round_, name); }
  /// Unlike get(), this does not wait for a key that is absent.
  std::int64_t number_at(const std::string& key) { return store_->add(key, 0); }

  void find_open_round() {
    round_ = std::max(round_, number_at(recent_round_key));
    while (store_->check({round_key("outcome")})) ++round_;
  }

  /// The first outcome stays.
  void close_round(const std::string& outcome) {
    store_->compareSet(round_key("outcome"), "", outcome);
    store_->set(recent_round_key, std::to_string(round_));
  }

  /// A process can outlive its agent. It must not be counted beside the process that replaces it.
  void require_newest_ticket() {
    if (number_at(tickets_key()) == ticket_) return;
    fail<PeerLostError>("Job", "rank {} of {} was waiting for the others when another rank {} joined in its place",
                        rank_, size_, rank_);
  }

  void report() {
    const std::string entry = fmt::format("{} ", rank_);
    store_->append(round_key("ranks"), {entry.begin(), entry.end()});
    const std::int64_t count = store_->add(round_key("count"), 1);
    if (count == size_) close_round(met);
  }

  std::string wait_for_outcome() {
    try {
      store_->wait({round_key("outcome")}, milliseconds_until(deadline_));
    } catch (const c10::DistStoreError&) {
      give_up();
    }
    std::string outcome = store_->get_to_str(round_key("outcome"));
    if (outcome != met && std::chrono::steady_clock::now() >= deadline_) give_up();
    return outcome;
  }

  /// Every arrival wakes every rank that waits. This holds them to 2,000 reports a second, however many they are.
  void pause() const {
    const SteadyTime end = std::chrono::steady_clock::now() + (size_ * std::chrono::microseconds{500});
    std::this_thread::sleep_until(std::min(end, deadline_));
  }

  [[noreturn]] void give_up() {
    std::istringstream entries{store_->get_to_str(round_key("ranks"))};
    const std::set<int> present{std::istream_iterator<int>{entries}, std::istream_iterator<int>{}};
    constexpr std::size_t most_named = 8;
    std::vector<int> absent;
    for (int rank = 0; rank < size_ && absent.size() < most_named; ++rank) {
      if (!present.contains(rank)) absent.push_back(rank);
    }
    const bool names_all = std::cmp_equal(present.size() + absent.size(), size_);
    fail<PeerLostError>("Job",
                        "rank {} cannot reach the others: {} of {} ranks joined within the timeout (missing: {}{})",
                        rank_, present.size(), size_, fmt::join(absent, ", "), names_all ? "" : " and more");
  }

  c10::intrusive_ptr<c10d::Store> store_;
  int rank_;
  int size_;
  SteadyTime deadline_;
  std::int64_t ticket_ = 0;
  std::int64_t round_ = 0;
};

}  // namespace torchtally::detail
