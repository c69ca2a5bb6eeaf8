#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "torchtally/detail/support/bytes.hpp"
#include "torchtally/trackers/detail/blake2b.hpp"
#include "torchtally/trackers/detail/text.hpp"

// How Aim packs a tree of values, and the hashes under which it files steps and contexts.
namespace torchtally::detail::aim {

using Json = nlohmann::json;

enum class Tag : std::uint8_t { none, boolean, integer, real, text, bytes, array, object };

inline std::string int64_bytes(std::int64_t value) { return little_endian(static_cast<std::uint64_t>(value)); }

/// One part of a path, as it stands in a key. Aim has no empty name.
inline std::string key_part(const Json& part) {
  if (part.is_number()) return '\xFE' + big_endian(static_cast<std::uint64_t>(part.get<std::int64_t>())) + '\xFE';
  const auto& name = part.get_ref<const std::string&>();
  return (name.empty() ? "_" : valid_utf8(name)) + '\xFE';
}

inline void pack_into(std::string& packed, const std::string& key, const Json& value) {
  const auto add = [&](Tag tag, const std::string& payload = {}) {
    packed += little_endian(static_cast<std::uint32_t>(key.size())) + key + '\0';
    packed += little_endian(static_cast<std::uint32_t>(payload.size() + 1)) + static_cast<char>(tag) + payload;
  };
  if (value.is_array()) {
    add(Tag::array);
    for (std::size_t i = 0; i < value.size(); ++i) pack_into(packed, key + key_part(i), value[i]);
  } else if (value.is_object()) {
    if (value.empty()) add(Tag::object);
    for (const auto& [name, child] : value.items()) pack_into(packed, key + key_part(name), child);
  } else if (value.is_string()) {
    add(Tag::text, valid_utf8(value.get_ref<const std::string&>()));
  } else if (value.is_boolean()) {
    add(Tag::boolean, std::string(1, value.get<bool>() ? '\1' : '\0'));
  } else if (value.is_number_float()) {
    add(Tag::real, little_endian(std::bit_cast<std::uint64_t>(value.get<double>())));
  } else if (value.is_number_unsigned() && !std::in_range<std::int64_t>(value.get<std::uint64_t>())) {
    add(Tag::text, value.dump());
  } else if (value.is_number()) {
    add(Tag::integer, int64_bytes(value.get<std::int64_t>()));
  } else {
    add(Tag::none);
  }
}

inline std::string pack(const Json& value) {
  std::string packed;
  pack_into(packed, {}, value);
  return packed;
}

/// The leaves of a packed tree. Whatever follows a damaged record is left out.
class Leaves {
 public:
  explicit Leaves(std::string_view packed = {}) {
    const auto take = [&](std::size_t count) {
      const std::string_view bytes = packed.substr(0, count);
      packed.remove_prefix(bytes.size());
      return bytes;
    };
    while (!packed.empty()) {
      const std::string_view key = take(from_little_endian(take(4)));
      take(1);
      const std::uint64_t size = from_little_endian(take(4));
      if (size == 0 || size > packed.size()) return;
      values_.emplace(key, take(size));
    }
  }

  /// The value at a path, or null.
  [[nodiscard]] Json at(const Json& path) const {
    std::string key;
    for (const Json& part : path) key += key_part(part);
    const auto found = values_.find(key);
    if (found == values_.end()) return nullptr;
    std::string payload = found->second.substr(1);
    switch (static_cast<Tag>(found->second.front())) {
      case Tag::boolean:
        return from_little_endian(payload) != 0;
      case Tag::integer:
        return static_cast<std::int64_t>(from_little_endian(payload));
      case Tag::real:
        return std::bit_cast<double>(from_little_endian(payload));
      case Tag::text:
        return payload;
      default:
        return nullptr;
    }
  }

 private:
  std::map<std::string, std::string> values_;
};

inline std::int64_t salted_hash(std::int64_t salt, std::string_view data) {
  return static_cast<std::int64_t>(blake2b_64(static_cast<std::uint64_t>(salt), data));
}

/// Agrees with Aim up to 2^53 in size.
inline std::int64_t step_hash(std::int64_t step) { return salted_hash(-7494597716789683807, int64_bytes(step)); }

/// The hash of the context {}, or of {"gpu": gpu}.
inline std::int64_t context_hash(std::optional<std::int64_t> gpu) {
  std::string entries;
  if (gpu) {
    const std::string pair = int64_bytes(salted_hash(7540324813251503183, "gpu")) + int64_bytes(step_hash(*gpu));
    entries = int64_bytes(salted_hash(2965039128708897743, pair));
  }
  return salted_hash(-2435585119574290752, entries);
}

}  // namespace torchtally::detail::aim
