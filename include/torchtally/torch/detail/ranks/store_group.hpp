#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <torch/csrc/distributed/c10d/Store.hpp>
#include <utility>
#include <vector>

#include "torchtally/core/group.hpp"
#include "torchtally/torch/detail/ranks/rank_pulse.hpp"
#include "torchtally/torch/detail/ranks/reaching_peers.hpp"

namespace torchtally::detail {

/// Small collectives through a c10d store, for ranks that have no other way to talk without their devices.
///
/// Each rank appends its part to one key. The last to arrive writes the result, and the last to leave deletes the keys.
class StoreGroup final : public Group {
 public:
  /// For the parts of all ranks together. A store takes no value above 8 MiB, and one server handles every byte.
  static constexpr std::size_t most_bytes = std::size_t{4} << 20U;

  StoreGroup(c10d::Store& store, std::shared_ptr<RankPulse> pulse, int rank, int size)
      : line_(store.clone()), pulse_(std::move(pulse)), rank_(rank), size_(size) {
    line_->setTimeout(store.getTimeout());
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return size_; }

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    exchange(own, all, [](std::string parts) { return parts; });
  }

  void broadcast(std::span<std::byte> bytes) override {
    exchange(bytes, bytes, [&](const std::string& parts) { return parts.substr(0, bytes.size()); });
  }

  /// In the order of the ranks, so that the rounding is the same in every run.
  void sum(std::span<double> numbers) override {
    exchange(std::as_bytes(numbers), std::as_writable_bytes(numbers), [&](const std::string& parts) {
      std::vector<double> sums(numbers.size());
      for (std::size_t i = 0; i < parts.size() / sizeof(double); ++i) {
        sums[i % sums.size()] += number_at<double>(parts, i * sizeof(double));
      }
      return text_of(std::as_bytes(std::span{sums}));
    });
  }

 private:
  /// Begins every result, as the store takes an empty value for none.
  static constexpr char result_mark = '=';

  static std::string text_of(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  template <class Number>
  static Number number_at(const std::string& bytes, std::size_t start) {
    Number number{};
    std::memcpy(&number, &bytes.at(start), sizeof number);
    return number;
  }

  [[nodiscard]] std::string key(std::string_view name) const { return fmt::format("{}/{}", round_, name); }

  /// `combine` makes the result from all parts, which it gets in the order of the ranks.
  template <class Combine>
  void exchange(std::span<const std::byte> own, std::span<std::byte> result, const Combine& combine) {
    ++round_;
    reaching_peers(rank_, [&] {
      const std::string entry = text_of(std::as_bytes(std::span{&rank_, 1})) + text_of(own);
      line_->append(key("parts"), {entry.begin(), entry.end()});
      if (line_->add(key("arrived"), 1) == size_) {
        line_->compareSet(key("result"), "", result_mark + combine(parts_by_rank(own.size())));
      }
      const std::string answer = await(key("result"));
      if (answer.size() != result.size() + 1) fail_on_other_calls();
      std::ranges::copy(std::as_bytes(std::span{answer}).subspan(1), result.begin());
      leave();
    });
  }

  std::string parts_by_rank(std::size_t part_bytes) {
    const std::string entries = line_->get_to_str(key("parts"));
    const std::size_t entry_bytes = sizeof rank_ + part_bytes;
    const auto ranks = static_cast<std::size_t>(size_);
    if (entries.size() != ranks * entry_bytes) fail_on_other_calls();
    std::string parts(ranks * part_bytes, '\0');
    for (std::size_t start = 0; start < entries.size(); start += entry_bytes) {
      const auto rank = static_cast<std::size_t>(number_at<int>(entries, start));
      if (rank >= ranks) fail_on_other_calls();
      parts.replace(rank * part_bytes, part_bytes, entries, start + sizeof rank_, part_bytes);
    }
    return parts;
  }

  /// The first rank may be the store's server, so it must not exit before the others have read the result.
  void leave() {
    if (line_->add(key("left"), 1) == size_) {
      for (const char* name : {"parts", "arrived", "result", "left"}) line_->deleteKey(key(name));
      line_->set(key("over"), std::string{result_mark});
    }
    if (rank_ != 0) return;
    await(key("over"));
    line_->deleteKey(key("over"));
  }

  std::string await(const std::string& key) {
    std::string value = pulse_->await(*line_, key);
    if (value == RankPulse::given_up) fail_to_reach_peers(rank_, pulse_->loss().value());
    return value;
  }

  [[noreturn]] void fail_on_other_calls() {
    constexpr const char* reason = "the ranks did not make the same calls in the same order";
    pulse_->announce(reason);
    fail_to_reach_peers(rank_, reason);
  }

  c10::intrusive_ptr<c10d::Store> line_;
  std::shared_ptr<RankPulse> pulse_;
  int rank_;
  int size_;
  std::int64_t round_ = 0;
};

}  // namespace torchtally::detail
