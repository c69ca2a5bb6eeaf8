#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <utility>

namespace torchtally::detail {

/// The unused parts of some memory. Neighbours are joined, so that blocks of one size can later serve another.
class FreeRanges {
 public:
  using Range = std::span<std::byte>;

  void add(Range range) {
    if (const auto next = sizes_.find(range.data() + range.size()); next != sizes_.end()) {
      range = {range.data(), range.size() + next->second};
      remove({next->first, next->second});
    }
    if (const auto after = sizes_.lower_bound(range.data()); after != sizes_.begin()) {
      const Range before{std::prev(after)->first, std::prev(after)->second};
      if (before.data() + before.size() == range.data()) {
        range = {before.data(), before.size() + range.size()};
        remove(before);
      }
    }
    sizes_.emplace(range.data(), range.size());
    by_size_.emplace(range.size(), range.data());
  }

  /// The start of the smallest range that is large enough, or null if there is none.
  std::byte* take(std::size_t size) {
    const auto found = by_size_.lower_bound({size, nullptr});
    if (found == by_size_.end()) return nullptr;
    const Range range{found->second, found->first};
    remove(range);
    if (range.size() > size) add(range.subspan(size));
    return range.data();
  }

  /// Does nothing and returns false, unless just this range is free.
  bool remove(Range range) {
    if (by_size_.erase({range.size(), range.data()}) == 0) return false;
    sizes_.erase(range.data());
    return true;
  }

  /// The size of each range, by its start.
  [[nodiscard]] const std::map<std::byte*, std::size_t>& sizes() const { return sizes_; }

 private:
  std::map<std::byte*, std::size_t> sizes_;
  std::set<std::pair<std::size_t, std::byte*>> by_size_;
};

}  // namespace torchtally::detail
