#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace torchtally::detail {

using KeyPath = std::vector<std::string>;

inline bool begins_with(const KeyPath& whole, const KeyPath& prefix) {
  return std::ranges::mismatch(whole, prefix).in2 == prefix.end();
}

/// The problems that Config::read_all() has found so far, and the keys that it has set aside to get past them.
class Refusals {
 public:
  bool is_gathering = false;

  /// Remembers which key the error that is about to be thrown is of.
  void note(KeyPath key, std::string message) { last_ = {std::move(key), std::move(message)}; }

  /// Takes the error that ended an attempt, and sets its key aside. False if another attempt would get no further.
  bool get_past(const std::string& message) {
    constexpr std::size_t most = 200;
    KeyPath key = message == last_.second ? last_.first : KeyPath{};
    // An error at or around a key that is set aside may come only of that key's absence.
    if (key.empty() || !touches(key)) messages_.push_back(message);
    while (hides(key)) key.pop_back();
    if (key.empty() || set_aside_.size() >= most) return false;
    set_aside_.insert(std::move(key));
    return true;
  }

  /// Whether the key, or a section around it, is set aside.
  [[nodiscard]] bool hides(const KeyPath& key) const {
    if (set_aside_.empty()) return false;
    for (KeyPath around = key; !around.empty(); around.pop_back()) {
      if (set_aside_.contains(around)) return true;
    }
    return false;
  }
  /// Whether the key is hidden, or anything under it.
  [[nodiscard]] bool touches(const KeyPath& key) const {
    return hides(key) || std::ranges::any_of(set_aside_, [&](const KeyPath& aside) { return begins_with(aside, key); });
  }

  [[nodiscard]] bool empty() const { return messages_.empty(); }
  /// One problem a line.
  [[nodiscard]] std::string text() const { return fmt::format("{}", fmt::join(messages_, "\n")); }

 private:
  std::pair<KeyPath, std::string> last_;
  std::set<KeyPath> set_aside_;
  std::vector<std::string> messages_;
};

}  // namespace torchtally::detail
