#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/support/text_encoding.hpp"
#include "torchtally/trackers/detail/blake2b.hpp"
#include "torchtally/trackers/detail/series.hpp"

namespace torchtally::detail::mlflow {

/// The server takes what its Python calls a letter or a digit. These blocks hold nothing else, in any version.
constexpr bool is_allowed(char32_t code) {
  constexpr std::array<std::pair<char32_t, char32_t>, 32> blocks{
      {{' ', ' '},       {'-', '9'},       {'A', 'Z'},       {'_', '_'},       {'a', 'z'},       {0xB2, 0xB3},
       {0xB5, 0xB5},     {0xC0, 0xD6},     {0xD8, 0xF6},     {0xF8, 0x2C1},    {0x388, 0x38A},   {0x38E, 0x3A1},
       {0x3A3, 0x3F5},   {0x3F7, 0x481},   {0x48A, 0x52F},   {0x531, 0x556},   {0x561, 0x587},   {0x5D0, 0x5EA},
       {0x620, 0x64A},   {0x660, 0x669},   {0x671, 0x6D3},   {0x904, 0x939},   {0xE01, 0xE30},   {0x10D0, 0x10FA},
       {0x1E00, 0x1F15}, {0x2080, 0x2089}, {0x3041, 0x3096}, {0x30A1, 0x30FA}, {0x30FC, 0x30FF}, {0x3400, 0x4DB5},
       {0x4E00, 0x9FEF}, {0xAC00, 0xD7A3}}};
  return std::ranges::any_of(blocks, [&](const auto& block) { return code >= block.first && code <= block.second; });
}

/// The first characters of a text, as valid UTF-8.
inline std::string shortened(std::string_view text, std::size_t characters) {
  std::string valid = valid_utf8(text);
  std::size_t size = 0;
  for (; size < valid.size() && characters > 0; --characters)
    size += decode_utf8(std::string_view{valid}.substr(size)).bytes;
  valid.resize(size);
  return valid;
}

inline constexpr std::size_t longest_key = 250;

inline std::string with_hash_of(std::string_view original, std::string_view changed) {
  return fmt::format("{}-{:06x}", shortened(changed, longest_key - 7), blake2b_64(0, original) & 0xFFFFFFU);
}

/// A key that every server takes. One that had to change ends in a hash of the original, so two never become one.
inline std::string safe_key(std::string_view key) {
  std::string safe;
  for (std::string_view rest = key; !rest.empty();) {
    const Character next = decode_utf8(rest);
    // A key must be its own normalised path, and must not begin with two dots.
    const bool begins_part = safe.empty() || safe.back() == '/';
    const std::string_view part = rest.substr(0, rest.find('/'));
    const bool bad_path = rest == "/" || (begins_part && (part.empty() || part == "." || part == "..")) ||
                          (safe.empty() && rest.starts_with(".."));
    safe += next.bytes == 0 || !is_allowed(next.code) || bad_path ? "_" : rest.substr(0, next.bytes);
    rest.remove_prefix(std::max<std::size_t>(next.bytes, 1));
  }
  if (!key.empty() && shortened(safe, longest_key) == key) return safe;
  return with_hash_of(key, safe);
}

/// The keys that a run has on the server. A server that keeps files takes a key as a path, so it cannot hold both
/// `loss` and `loss/ce`. There the later of the two gets a name without slashes.
class StoredKeys {
 public:
  /// True if it is new.
  bool add(const std::string& name) { return names_.insert(name).second; }

  /// A stored key whose file would be a folder of this key's, or the reverse. Empty if there is none.
  [[nodiscard]] std::string clash_of(const std::string& key) const {
    if (names_.contains(key)) return "";
    for (auto slash = key.find('/'); slash != std::string::npos; slash = key.find('/', slash + 1)) {
      if (names_.contains(key.substr(0, slash))) return key.substr(0, slash);
    }
    const auto below = names_.lower_bound(key + '/');
    return below != names_.end() && below->starts_with(key + '/') ? *below : "";
  }

  /// A key that was renamed once keeps that name, also after a resume.
  [[nodiscard]] std::string name_for(const std::string& key, bool avoids_clashes = false) const {
    if (clash_of(key).empty()) return key;
    std::string flat = key;
    std::ranges::replace(flat, '/', '_');
    const std::string renamed = with_hash_of(key, flat);
    return avoids_clashes || names_.contains(renamed) ? renamed : key;
  }

 private:
  std::set<std::string> names_;
};

/// A system figure under the name, and in the unit, that MLflow's page of system metrics uses.
inline std::pair<std::string, double> system_metric(std::string_view key, double value) {
  struct Name {
    std::string_view ours;
    std::string_view theirs;
  };
  constexpr std::array<Name, 11> names{{{"cpu_percent", "cpu_utilization_percentage"},
                                        {"memory_used_gib", "system_memory_usage_megabytes"},
                                        {"memory_percent", "system_memory_usage_percentage"},
                                        {"disk_used_gib", "disk_usage_megabytes"},
                                        {"disk_free_gib", "disk_available_megabytes"},
                                        {"disk_percent", "disk_usage_percentage"},
                                        {"gpu_utilization_percent", "utilization_percentage"},
                                        {"gpu_memory_gib", "memory_usage_megabytes"},
                                        {"gpu_memory_percent", "memory_usage_percentage"},
                                        {"gpu_power_watts", "power_usage_watts"},
                                        {"gpu_power_percent", "power_usage_percentage"}}};
  constexpr double megabytes_per_gib = 1073.741824;
  const SystemKey split = split_system_key(key);
  for (const Name& name : names) {
    if (name.ours != split.name) continue;
    return {fmt::format("{}{}", split.gpu ? fmt::format("gpu_{}_", *split.gpu) : "", name.theirs),
            name.theirs.ends_with("megabytes") ? value * megabytes_per_gib : value};
  }
  return {std::string{key}, value};
}

}  // namespace torchtally::detail::mlflow
