#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <iterator>

#include "torchtally/core/logs.hpp"
#include "torchtally/detail/face/fail.hpp"
#include "torchtally/detail/face/inline.hpp"
#include "torchtally/detail/face/non_finite.hpp"
#include "torchtally/detail/media/media_item.hpp"

namespace torchtally {

TORCHTALLY_INLINE void Logs::Slot::operator=(Value value) && {  // NOLINT(misc-unconventional-assign-operator)
  logs_->value_for(key_) = std::move(value);
}

TORCHTALLY_INLINE void Logs::Slot::operator=(std::string_view text) && {  // NOLINT(misc-unconventional-assign-operator)
  std::move(*this) = Value{text};
}

TORCHTALLY_INLINE Logs::Logs() = default;
TORCHTALLY_INLINE Logs::Logs(Logs&& other) noexcept = default;
TORCHTALLY_INLINE Logs& Logs::operator=(Logs&& other) noexcept = default;
TORCHTALLY_INLINE Logs::~Logs() = default;

TORCHTALLY_INLINE Logs::Logs(std::initializer_list<std::pair<std::string_view, double>> numbers) {
  for (const auto& [key, number] : numbers) (*this)[key] = number;
}

TORCHTALLY_INLINE Logs::Logs(const Logs& other) : buckets_(other.buckets_), media_(other.media_) {
  copied_.reserve(other.size());
  nodes_.reserve(other.size());
  for (const Node* node : other.nodes_) copied_.push_back({node->entry, next_serial_++});
  for (Node& node : copied_) nodes_.push_back(&node);
}

TORCHTALLY_INLINE Logs& Logs::operator=(const Logs& other) {
  *this = Logs{other};
  return *this;
}

TORCHTALLY_INLINE const Value* Logs::find(std::string_view key) const {
  const std::size_t position = position_of(key);
  return position < size() ? &nodes_[position]->entry.value : nullptr;
}

TORCHTALLY_INLINE std::optional<double> Logs::number(std::string_view key) const {
  const Value* value = find(key);
  return value != nullptr ? value->number() : std::nullopt;
}

TORCHTALLY_INLINE std::optional<std::string> Logs::text(std::string_view key) const {
  const Value* value = find(key);
  return value != nullptr ? std::optional<std::string>{value->text()} : std::nullopt;
}

TORCHTALLY_INLINE bool Logs::erase(std::string_view key) {
  const bool had_media = std::erase_if(media_, [&](const auto& item) { return item->key == key; }) > 0;
  const std::size_t position = position_of(key);
  if (position == size()) return had_media;
  spare_.push_back(nodes_[position]);
  nodes_.erase(nodes_.begin() + static_cast<std::ptrdiff_t>(position));
  reindex();
  return true;
}

TORCHTALLY_INLINE void Logs::clear() {
  // Backwards, so that each key finds the node that it had, with room for its text.
  for (; !nodes_.empty(); nodes_.pop_back()) {
    nodes_.back()->entry.value = {};
    spare_.push_back(nodes_.back());
  }
  buckets_.clear();
  media_.clear();
}

TORCHTALLY_INLINE void Logs::add(Kind kind, std::string_view key, detail::Scalar scalar, double weight) {
  if (!detail::is_finite(weight) || weight < 0) {
    detail::fail("Logs", "the weight of '{}' must be finite and at least 0, got {}", printable(key), weight);
  }
  Value& value = value_for(key);
  auto* aggregate = std::get_if<detail::Aggregate>(&value.content_);
  if (aggregate == nullptr) aggregate = &value.content_.emplace<detail::Aggregate>(kind);
  if (aggregate->kind() != kind) {
    detail::fail("Logs", "'{}' is aggregated in two ways in one window; give each its own key", printable(key));
  }
  aggregate->add(std::move(scalar), weight);
}

TORCHTALLY_INLINE void Logs::add_media(std::shared_ptr<const detail::MediaItem> item) {
  if (!item) return;  // Its tensor has no values yet.
  if (item->key.empty()) detail::fail("Logs", "a key must not be empty");
  const auto earlier = std::ranges::find(media_, item->key, [](const auto& each) -> auto& { return each->key; });
  const std::size_t freed = earlier != media_.end() ? detail::bytes_of(**earlier) : 0;
  if (detail::bytes_of(media_) - freed + detail::bytes_of(*item) > detail::most_media_bytes) {
    detail::fail("Logs", "with '{}', one record's images and histograms would pass {} MiB; log fewer or smaller ones",
                 printable(item->key), detail::most_media_bytes >> 20U);
  }
  if (earlier != media_.end()) {
    *earlier = std::move(item);
  } else {
    media_.push_back(std::move(item));
  }
}

TORCHTALLY_INLINE Value& Logs::value_for(std::string_view key) {
  if (const std::size_t position = position_of(key); position < size()) return nodes_[position]->entry.value;
  if (key.empty()) detail::fail("Logs", "a key must not be empty");
  if (key == "kind" || key == "step" || key == "time") {
    detail::fail("Logs", "'{}' is reserved: every record has its own kind, step and time; choose another key", key);
  }
  Node* node = nullptr;
  if (spare_.empty()) {
    node = added_.emplace_back(std::make_unique<Node>()).get();
  } else {
    node = spare_.back();
    spare_.pop_back();
  }
  node->entry.key = key;
  node->entry.value = {};
  node->serial = next_serial_++;
  nodes_.push_back(node);
  if (size() * 2 > buckets_.size()) {
    reindex();
  } else {
    buckets_[bucket_of(node->entry.key)] = static_cast<std::uint32_t>(size());
  }
  return node->entry.value;
}

/// The bucket that holds the key, or the empty one where it belongs.
TORCHTALLY_INLINE std::size_t Logs::bucket_of(std::string_view key) const {
  const std::size_t mask = buckets_.size() - 1;
  std::size_t bucket = std::hash<std::string_view>{}(key)&mask;
  while (buckets_[bucket] != 0 && nodes_[buckets_[bucket] - 1]->entry.key != key) bucket = (bucket + 1) & mask;
  return bucket;
}

/// size() where the key is absent.
TORCHTALLY_INLINE std::size_t Logs::position_of(std::string_view key) const {
  if (!buckets_.empty()) {
    const std::uint32_t found = buckets_[bucket_of(key)];
    return found != 0 ? found - 1 : size();
  }
  std::size_t position = 0;
  while (position < size() && nodes_[position]->entry.key != key) ++position;
  return position;
}

TORCHTALLY_INLINE void Logs::reindex() {
  constexpr std::size_t most_unindexed = 24;  // Up to here, comparing keys in turn beats hashing.
  buckets_.clear();
  if (size() <= most_unindexed) return;
  buckets_.resize(std::bit_ceil(size() * 3));
  for (std::size_t position = 0; position < size(); ++position) {
    buckets_[bucket_of(nodes_[position]->entry.key)] = static_cast<std::uint32_t>(position + 1);
  }
}

TORCHTALLY_INLINE const Logs::Entry& Logs::entry_at(std::ptrdiff_t position) const {
  return nodes_.at(static_cast<std::size_t>(position))->entry;
}

TORCHTALLY_INLINE std::uint64_t Logs::serial_at(std::ptrdiff_t position) const {
  const auto index = static_cast<std::size_t>(position);
  return index < size() ? nodes_[index]->serial : next_serial_;
}

/// The position of the first entry that has this serial number or a later one.
TORCHTALLY_INLINE std::ptrdiff_t Logs::position_from(std::uint64_t serial) const {
  if (empty() || serial > nodes_.back()->serial) return std::ssize(nodes_);
  const std::uint64_t guess = serial - nodes_.front()->serial;  // Right unless an entry was erased.
  if (guess < size() && nodes_[guess]->serial == serial) return static_cast<std::ptrdiff_t>(guess);
  const auto is_earlier = [serial](const Node* node) { return node->serial < serial; };
  return std::partition_point(nodes_.begin(), nodes_.end(), is_earlier) - nodes_.begin();
}

}  // namespace torchtally
