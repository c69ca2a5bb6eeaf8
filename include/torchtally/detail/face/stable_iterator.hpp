#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <utility>

namespace torchtally::detail {

/// Walks a container whose entries have rising serial numbers. It holds a number and no address, so it keeps its place
/// when entries are added or erased.
template <class Container, class Entry>
class StableIterator {
 public:
  using iterator_category = std::random_access_iterator_tag;
  using value_type = Entry;
  using difference_type = std::ptrdiff_t;
  using pointer = const Entry*;
  using reference = const Entry&;

  StableIterator() = default;
  StableIterator(const Container& of, std::uint64_t serial) : of_(&of), serial_(serial) {}

  reference operator*() const { return of_->entry_at(position()); }
  pointer operator->() const { return &**this; }
  reference operator[](difference_type offset) const { return *(*this + offset); }

  StableIterator& operator++() { return *this = {*of_, of_->serial_at(of_->position_from(serial_ + 1))}; }
  StableIterator& operator--() { return *this -= 1; }
  StableIterator operator++(int) { return std::exchange(*this, ++StableIterator{*this}); }
  StableIterator operator--(int) { return std::exchange(*this, *this - 1); }
  StableIterator& operator+=(difference_type offset) { return *this = *this + offset; }
  StableIterator& operator-=(difference_type offset) { return *this = *this - offset; }

  StableIterator operator+(difference_type offset) const { return {*of_, of_->serial_at(position() + offset)}; }
  friend StableIterator operator+(difference_type offset, const StableIterator& from) { return from + offset; }
  StableIterator operator-(difference_type offset) const { return *this + -offset; }
  difference_type operator-(const StableIterator& other) const { return position() - other.position(); }
  bool operator==(const StableIterator& other) const { return position() == other.position(); }
  std::strong_ordering operator<=>(const StableIterator& other) const { return position() <=> other.position(); }

 private:
  [[nodiscard]] difference_type position() const { return of_ != nullptr ? of_->position_from(serial_) : 0; }

  const Container* of_ = nullptr;
  std::uint64_t serial_ = 0;
};

}  // namespace torchtally::detail
