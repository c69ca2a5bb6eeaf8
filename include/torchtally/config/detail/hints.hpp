#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "torchtally/detail/support/words.hpp"

// What an unknown key may have been meant to be. A wrong hint is worse than none.
namespace torchtally::detail {

inline std::vector<std::string> words_of_key(std::string_view key) {
  std::vector<std::string> words{""};
  for (const char c : in_lower_case(key.substr(0, 100))) {
    if (c == '_' || c == '-' || c == ' ') {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

inline std::string letters_of_key(std::string_view key) { return fmt::format("{}", fmt::join(words_of_key(key), "")); }

/// The known key that differs only by case, separators or a slip of the fingers; else empty.
template <class Keys>
std::string misspelt_key(std::string_view key, const Keys& known) {
  const std::string typed = letters_of_key(key);
  std::string nearest;
  std::size_t least = 3;
  for (const std::string_view candidate : known) {
    const std::string name = letters_of_key(candidate);
    const std::size_t distance = edit_distance(typed, name);
    const bool allows_two = typed.size() >= 10 || std::ranges::is_permutation(typed, name);
    const std::size_t allowed = typed.size() < 3 ? 0 : (allows_two ? 2 : 1);
    if (distance > allowed || distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  return nearest;
}

/// Whether `key` is `name` with some words left out or cut short, as "epochs" is "num_train_epochs".
inline bool shortens(std::string_view key, std::string_view name) {
  const std::vector<std::string> typed = words_of_key(key);
  const std::vector<std::string> whole = words_of_key(name);
  std::size_t found = 0;
  for (const std::string& word : whole) {
    if (found == typed.size()) break;
    const bool is_telling = typed[found].size() >= 3 || (typed.size() > 1 && word == typed[found]);
    if (is_telling && word.starts_with(typed[found])) ++found;
  }
  return found == typed.size() && found > 0 && 3 * found >= whole.size();
}

/// The known key that `key` misspells, or those that it shortens if they are few.
inline std::vector<std::string> meant_keys(std::string_view key, const std::set<std::string>& known) {
  constexpr std::size_t most_listed = 3;
  if (const std::string slip = misspelt_key(key, known); !slip.empty()) return {slip};
  std::vector<std::string> names{known.begin(), known.end()};
  std::erase_if(names, [&](const std::string& name) { return !shortens(key, name); });
  if (names.size() > most_listed) names.clear();
  return names;
}

inline std::string unknown_key_near(const std::vector<std::string>& meant) {
  return fmt::format("unknown key; the nearest known {} \"{}\"", meant.size() == 1 ? "key is" : "keys are",
                     fmt::join(meant, "\", \""));
}

inline std::string unknown_key_among(const std::set<std::string>& known) {
  constexpr std::size_t most_listed = 20;
  if (known.empty()) return "unknown key; this section takes none";
  if (known.size() > most_listed) return "unknown key";
  return fmt::format("unknown key; the known keys are {}", fmt::join(known, ", "));
}

}  // namespace torchtally::detail
