#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "torchtally/core/error.hpp"
#include "torchtally/core/value.hpp"
#include "torchtally/detail/face/aggregate.hpp"
#include "torchtally/detail/face/fail.hpp"

namespace torchtally {

/// The map that callbacks share. Keys keep the order in which they were first written.
class Logs {
 public:
  struct Entry {
    std::string key;
    Value value;
  };

  /// The left side of `logs["key"] = value`. Read with number(), text() or find().
  class Slot {
   public:
    // NOLINTBEGIN(misc-unconventional-assign-operator): a write-only proxy.
    void operator=(Value value) && { logs_->value_for(key_) = std::move(value); }
    void operator=(std::string_view text) && { std::move(*this) = Value{text}; }
    template <ScalarLike T>
    void operator=(const T& number) && {
      std::move(*this) = Value{number, key_};
    }
    /// An empty optional leaves the key absent.
    template <class T>
    void operator=(const std::optional<T>& value) && {
      if (value) {
        std::move(*this) = *value;
      } else {
        logs_->erase(key_);
      }
    }
    // NOLINTEND(misc-unconventional-assign-operator)
    Slot(const Slot&) = delete;
    Slot& operator=(const Slot&) = delete;

   private:
    friend class Logs;
    Slot(Logs& logs, std::string_view key) : logs_(&logs), key_(key) {}
    Logs* logs_;
    std::string_view key_;
  };

  Logs() = default;
  Logs(std::initializer_list<std::pair<std::string_view, double>> numbers) {
    for (const auto& [key, number] : numbers) (*this)[key] = number;
  }

  /// Takes a number, a string or a one-element tensor. A tensor is copied on its device and read with the record.
  [[nodiscard]] Slot operator[](std::string_view key) { return {*this, key}; }

  /// The weighted mean over the window. Weight 0 adds nothing.
  template <ScalarLike T>
  void add_mean(std::string_view key, const T& value, double weight = 1) {
    if (!std::isfinite(weight) || weight < 0) {
      detail::fail("Logs", "the weight of '{}' must be finite and at least 0, got {}", detail::printable(key), weight);
    }
    add(Kind::mean, key, detail::to_scalar(value, key), weight);
  }
  template <ScalarLike T>
  void add_sum(std::string_view key, const T& value) {
    add(Kind::sum, key, detail::to_scalar(value, key), 1);
  }
  template <ScalarLike T>
  void add_max(std::string_view key, const T& value) {
    add(Kind::max, key, detail::to_scalar(value, key), 1);
  }
  /// The window's sum over its working time.
  template <ScalarLike T>
  void add_rate(std::string_view key, const T& amount) {
    add(Kind::rate, key, detail::to_scalar(amount, key), 1);
  }

  [[nodiscard]] const Value* find(std::string_view key) const {
    const std::size_t position = position_of(key);
    return position < entries_.size() ? &entries_[position].value : nullptr;
  }
  [[nodiscard]] bool contains(std::string_view key) const { return find(key) != nullptr; }
  [[nodiscard]] std::optional<double> number(std::string_view key) const {
    const Value* value = find(key);
    return value != nullptr ? value->number() : std::nullopt;
  }
  [[nodiscard]] std::optional<std::string> text(std::string_view key) const {
    const Value* value = find(key);
    return value != nullptr ? std::optional<std::string>{value->text()} : std::nullopt;
  }

  /// True if the key was there.
  bool erase(std::string_view key) {
    const std::size_t position = position_of(key);
    if (position == entries_.size()) return false;
    entries_.erase(entries_.begin() + static_cast<std::ptrdiff_t>(position));
    reindex();
    return true;
  }

  /// Keeps the memory, so that writing the same keys again allocates nothing.
  void clear() {
    for (; !entries_.empty(); entries_.pop_back()) spare_keys_.push_back(std::move(entries_.back().key));
    buckets_.clear();
  }

  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }

 private:
  friend struct detail::LogsAccess;
  using Kind = detail::Aggregate::Kind;

  // Up to here, comparing keys in turn beats hashing.
  static constexpr std::size_t most_unindexed = 24;

  void add(Kind kind, std::string_view key, detail::Scalar scalar, double weight) {
    Value& value = value_for(key);
    auto* aggregate = std::get_if<detail::Aggregate>(&value.content_);
    if (aggregate == nullptr) aggregate = &value.content_.emplace<detail::Aggregate>(kind);
    if (aggregate->kind() != kind) {
      detail::fail("Logs", "'{}' is aggregated in two ways in one window; give each its own key",
                   detail::printable(key));
    }
    aggregate->add(std::move(scalar), weight);
  }

  Value& value_for(std::string_view key) {
    if (const std::size_t position = position_of(key); position < entries_.size()) return entries_[position].value;
    if (key.empty()) detail::fail("Logs", "a key must not be empty");
    if (key == "kind" || key == "step" || key == "time") {
      detail::fail("Logs", "'{}' is reserved: every record has its own kind, step and time; choose another key", key);
    }
    std::string stored;
    if (!spare_keys_.empty()) {
      stored = std::move(spare_keys_.back());
      spare_keys_.pop_back();
    }
    stored = key;
    entries_.push_back({std::move(stored), {}});
    if (entries_.size() * 2 > buckets_.size()) {
      reindex();
    } else {
      index(entries_.size() - 1);
    }
    return entries_.back().value;
  }

  /// The bucket that holds the key, or the empty one where it belongs.
  [[nodiscard]] std::size_t bucket_of(std::string_view key) const {
    const std::size_t mask = buckets_.size() - 1;
    std::size_t bucket = std::hash<std::string_view>{}(key)&mask;
    while (buckets_[bucket] != 0 && entries_[buckets_[bucket] - 1].key != key) bucket = (bucket + 1) & mask;
    return bucket;
  }

  /// size() where the key is absent.
  [[nodiscard]] std::size_t position_of(std::string_view key) const {
    if (!buckets_.empty()) {
      const std::uint32_t found = buckets_[bucket_of(key)];
      return found != 0 ? found - 1 : entries_.size();
    }
    std::size_t position = 0;
    while (position < entries_.size() && entries_[position].key != key) ++position;
    return position;
  }

  void index(std::size_t position) {
    buckets_[bucket_of(entries_[position].key)] = static_cast<std::uint32_t>(position + 1);
  }

  void reindex() {
    buckets_.clear();
    if (entries_.size() <= most_unindexed) return;
    buckets_.resize(std::bit_ceil(entries_.size() * 3));
    for (std::size_t position = 0; position < entries_.size(); ++position) index(position);
  }

  std::vector<Entry> entries_;
  std::vector<std::uint32_t> buckets_;  // Open addressing: a position plus one, or 0.
  std::vector<std::string> spare_keys_;
};

}  // namespace torchtally
