#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "torchtally/core/tracker.hpp"
#include "torchtally/trackers/detail/mlflow_client.hpp"
#include "torchtally/trackers/detail/mlflow_doomed_keys.hpp"
#include "torchtally/trackers/detail/mlflow_names.hpp"

namespace torchtally::detail::mlflow {

/// What the server would not take of a batch.
struct Losses {
  /// Indices into the batch's records.
  std::set<std::size_t> records{};
  /// For the last of them. Empty if nothing was lost.
  std::string reason{};
};

/// Gets a run's metrics, tags or parameters to the server, each once. The server refuses a request as a whole, so this
/// finds the items that are at fault, with few requests, and sends the others.
class Sender {
 public:
  using Warn = std::function<void(const std::string&)>;

  Sender(std::shared_ptr<Client> client, std::string run, Field field, StoredKeys keys, Warn warn)
      : client_(std::move(client)),
        run_(std::move(run)),
        field_(field),
        keys_(std::move(keys)),
        warn_(std::move(warn)) {}

  [[nodiscard]] const StoredKeys& keys() const { return keys_; }

  /// A text takes the place of one that still waits under its key.
  void add(Item item) {
    if (field_ != Field::metrics) std::erase_if(waiting_, [&](const Item& older) { return older.key == item.key; });
    waiting_.push_back(std::move(item));
  }

  /// Sends what was added. After TrackerUnavailable, the next call goes on where this one stopped.
  void send() {
    std::size_t count = batch_.failures_alone > 0 ? 1 : most_items(field_);
    while (true) {
      if (batch_.in_doubt == 0) doomed_.take_from(waiting_);
      if (waiting_.empty()) break;
      count = std::min(count, waiting_.size());
      const std::optional<Refusal> refusal = offer(count);
      if (!refusal) {
        count = std::min(2 * count, most_items(field_));
      } else if (!batch_.has_arrivals || batch_.refusals_in_a_row > most_refusals_in_a_row) {
        if (!takes_a_sample()) give_up_or_wait(*refusal);
      } else if (count > 1) {
        count /= 2;
      } else {
        retry_or_lose_the_first(*refusal);
      }
    }
    try_doomed_items();
  }

  /// Forgets the batch, sent or not.
  Losses end_batch() {
    waiting_.clear();
    doomed_.drop_items();
    return std::exchange(batch_, {}).losses;
  }

 private:
  /// Finding one item among a thousand takes about ten refusals.
  static constexpr int most_refusals_in_a_row = 24;
  static constexpr int tries_alone = 3;
  /// A server may fail at random, or for a moment. So the first item that a batch loses gets more tries, and pauses.
  static constexpr int tries_before_pauses = 10;
  static constexpr int most_tries = 16;
  static constexpr std::size_t most_samples = 8;
  /// With the pauses between them, these take over ten seconds.
  static constexpr int most_waits = 8;

  struct Batch {
    Losses losses{};
    /// So many of the first waiting items were in a request that failed, perhaps after it had stored some.
    std::size_t in_doubt = 0;
    bool has_arrivals = false;
    int refusals_in_a_row = 0;
    int failures_alone = 0;
    int waits = 0;
  };

  /// Asks the server to store the first `count` waiting items. Gives nothing if any of them got there.
  std::optional<Refusal> offer(std::size_t count, bool avoids_clashes = false) {
    if (settle_doubt()) return std::nullopt;
    const std::span<Item> items = std::span{waiting_}.first(count);
    for (Item& item : items) item.name = keys_.name_for(item.key, avoids_clashes || keeps_files_);
    std::optional<Refusal> refusal = client_->log_items(run_, field_, items);
    if (!refusal) {
      note_arrival(count);
      return std::nullopt;
    }
    ++batch_.refusals_in_a_row;
    if (refusal->may_pass && field_ == Field::metrics) batch_.in_doubt = count;
    return settle_doubt() ? std::nullopt : refusal;
  }

  /// A server that keeps files writes points in order until one fails, and would store them again. True if it has any.
  bool settle_doubt() {
    std::map<std::string, History> histories;
    std::size_t stored = 0;
    for (; stored < batch_.in_doubt; ++stored) {
      const Item& item = waiting_[stored];
      if (!histories.contains(item.name)) histories[item.name] = client_->history_if_given(run_, item.name);
      if (!histories[item.name].contains({item.timestamp, item.step})) break;
    }
    batch_.in_doubt = 0;
    if (stored > 0) note_arrival(stored);
    return stored > 0;
  }

  void note_arrival(std::size_t count) {
    for (const Item& item : std::span{waiting_}.first(count)) {
      doomed_.note_arrival(item.key);
      if (!keys_.add(item.name) || item.name == item.key) continue;
      keeps_files_ = true;
      warn_(fmt::format("[mlflow] the server cannot hold both '{0}' and '{1}', so '{0}' is stored as '{2}'", item.key,
                        keys_.clash_of(item.key), item.name));
    }
    waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(count));
    batch_.has_arrivals = true;
    batch_.refusals_in_a_row = 0;
    batch_.failures_alone = 0;
    refuses_all_ = false;
    turn_ = 0;
  }

  /// Whether the server takes any of a few items. Throws if the fault is not the items'.
  bool takes_a_sample() {
    if (refuses_all_) return takes_alone(turn_++ % waiting_.size());
    client_->check_run(run_);
    if (batch_.waits > 0) return takes_alone(turn_++ % waiting_.size());
    // The first items have different keys, and those further on have different steps.
    constexpr std::size_t near = most_samples / 2;
    const std::size_t size = waiting_.size();
    for (std::size_t sample = 0; sample < std::min(most_samples, size); ++sample) {
      const bool is_near = sample < near || size <= most_samples;
      if (takes_alone(is_near ? sample : (sample + 1 - near) * (size - 1) / near)) return true;
    }
    return false;
  }

  bool takes_alone(std::size_t index) {
    const auto chosen = waiting_.begin() + static_cast<std::ptrdiff_t>(index);
    std::rotate(waiting_.begin(), chosen, chosen + 1);
    batch_.failures_alone = 0;
    return !offer(1) || takes_it_renamed();
  }

  /// For a first item that was refused by itself. Only so can one tell that the server keeps files.
  bool takes_it_renamed() {
    const bool clashes = !keeps_files_ && !keys_.clash_of(waiting_.front().key).empty();
    return clashes && !offer(1, /*avoids_clashes=*/true);
  }

  /// A server that fails on every item is taken to be down, and its items are kept. But a few items that fail for good
  /// look the same, and must not hold up all that follow.
  void give_up_or_wait(const Refusal& refusal) {
    const bool may_be_at_fault = batch_.has_arrivals || (!refuses_all_ && waiting_.size() <= most_samples);
    const bool has_waited = batch_.waits >= most_waits;
    const bool gives_up = field_ == Field::metrics ? may_be_at_fault && has_waited : refuses_all_ || has_waited;
    if (refusal.may_pass && !gives_up) {
      ++batch_.waits;
      ask_for_a_pause(refusal);
    }
    lose(waiting_, waiting_.size() == 1 ? waiting_.front().name : fmt::format("all {}", to_string(field_)), refusal);
    waiting_.clear();
    refuses_all_ = true;
  }

  /// For a first item that was refused by itself, by a server that took others.
  void retry_or_lose_the_first(const Refusal& refusal) {
    const int failures = ++batch_.failures_alone;
    if ((refusal.may_pass && failures < tries_alone) || takes_it_renamed()) return;
    if (refusal.may_pass && failures < most_tries && batch_.losses.reason.empty()) {
      --batch_.refusals_in_a_row;  // More tries of one item tell nothing of the others.
      if (failures >= tries_before_pauses) ask_for_a_pause(refusal);
      return;
    }
    lose(std::span{waiting_}.first(1), waiting_.front().name, refusal);
    doomed_.note_loss(waiting_.front().key);
    waiting_.erase(waiting_.begin());
    batch_.failures_alone = 0;
  }

  [[noreturn]] void ask_for_a_pause(const Refusal& refusal) const {
    throw TrackerUnavailable{client_->told("answered with HTTP 500", refusal)};
  }

  void lose(std::span<const Item> items, const std::string& what, const Refusal& refusal) {
    for (const Item& item : items) batch_.losses.records.insert(item.record);
    batch_.losses.reason = client_->told("refused " + what, refusal);
  }

  /// Each doomed key gets one request a batch, with its newest item. If that arrives, the key is as any other again.
  void try_doomed_items() {
    while (doomed_.has_items()) {
      std::vector<Item> items = doomed_.items_of_first_key();
      items.back().name = keys_.name_for(items.back().key, keeps_files_);
      const std::optional<Refusal> refusal = client_->log_items(run_, field_, std::span{items}.last(1));
      doomed_.drop_items_of_first_key();
      if (refusal) {
        lose(items, items.back().name, *refusal);
        continue;
      }
      std::rotate(items.begin(), items.end() - 1, items.end());
      waiting_ = std::move(items);
      note_arrival(1);
      send();
    }
  }

  std::shared_ptr<Client> client_;
  std::string run_;
  Field field_;
  StoredKeys keys_;
  Warn warn_;

  std::vector<Item> waiting_;
  DoomedKeys doomed_;
  Batch batch_;
  bool keeps_files_ = false;
  bool refuses_all_ = false;
  std::size_t turn_ = 0;
};

}  // namespace torchtally::detail::mlflow
